/* SPDX-License-Identifier: MIT */
/* A 32-bit program that exits with 32. Build with -m32 -nostdlib -static. */
	.globl _start
_start:	mov $1, %eax
	mov $32, %ebx
	int $0x80

	.section .note.GNU-stack, "", @progbits
