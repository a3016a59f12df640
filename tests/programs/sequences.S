/* SPDX-License-Identifier: MIT */
/*
 * A short case for each kind of sequence that the translator writes, for sequences-main.c. Each starts with the same
 * registers and stack, so that a signal's context tells at which instruction it came and what had run by then.
 */
#include <asm/unistd.h>

#define STARTED 1
#define FINISHED 2

.macro case name, group=quick
	.pushsection .data.cases, "aw"
	.quad 98f, 97f
	.popsection
	.pushsection .rodata
97:	.asciz "\group \name"
	.popsection
98:	movb $STARTED, (%r12)
.endm

.macro end
	movb $FINISHED, (%r12)
	jmp leave_case
.endm

	.section .data.cases, "aw"
	.globl cases
cases:

	.text
	.balign 4096
	.globl run_case, leave_case, cases_start, cases_end
/* void run_case(const void *start, char *r12) */
run_case:
	.irp name, rbx, rbp, r12, r13, r14, r15
	push %\name
	.endr
	mov %rsp, own_stack(%rip)
	mov %rdi, start(%rip)
	mov %rsi, %r12
	lea stack_top(%rip), %rsp
	.set value, 0x1100
	.irp name, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r13, r14, r15
	.set value, value + 0x101
	mov $value, %\name
	.endr
	movq %r15, %xmm0
	cmp %rbx, %rax
	jmp *start(%rip)

leave_case:
	.set offset, 0
	.irp name, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp
	mov %\name, results + offset(%rip)
	.set offset, offset + 8
	.endr
	mov own_stack(%rip), %rsp
	pushf
	pop results + offset + 8(%rip)
	cld
	.irp name, r15, r14, r13, r12, rbp, rbx
	pop %\name
	.endr
	ret

cases_start:
leaf:
	inc %rax
	ret
pops_two:
	ret $16
calls_leaf:
	test $1, %al
	jz 1f
	call leaf
1:	ret

case conditionals
	.rept 8			/* more than one packet holds */
	jz 2f
	.endr
	jnz 1f
	nop
1:	dec %ebx
	test $3, %bl
	jnz 1b
	jmp 2f
	nop
2:	end

case loops
	mov $3, %ecx
1:	loop 1b
	jrcxz 2f
	nop
2:	lea stack_top - 64(%rip), %rdi
	mov $2, %ecx
	rep stosq
	end

case r11
	add %r11, %rax
	xchg %r11, %rbx
	inc %rcx
	push %r11
	cmp %rax, %r11
	jz 1f
	pop %r11
	bswap %r11
	jnz 1f
	nop
1:	lea (%rax, %r11, 2), %r11
	end

case operands
	mov %rbp, word(%rip)
	add word(%rip), %rsi
	xor word(%rip), %r11
	addl $7, word(%rip)
	lea word(%rip), %rbp
	paddq vector(%rip), %xmm0
	mov word(%rip), %dh
	end

case calls
	mov %rbx, -128(%rsp)	/* the red zone must stay as it is */
	jz 1f
	call calls_leaf
1:	call leaf
	call 2f
2:	pop %rdx
	push %rsi
	push %rdi
	call pops_two
	end

case indirect_calls
	lea leaf(%rip), %rcx
	jz 1f
	call *%rcx
1:	mov %rcx, %r11
	call *%r11
	mov %rcx, word(%rip)
	call *word(%rip)
	push %rcx
	call *(%rsp)
	end

case indirect_jumps
	lea 1f(%rip), %r11
	jz 1f
	jmp *%r11
1:	lea 2f(%rip), %rcx
	push %rcx
	jmp *(%rsp)
2:	std
	end

case unexpected_return, slow
	lea 1f(%rip), %rdx
	push %rdx
	ret
1:	end

case system_call, slow
	mov $__NR_sched_yield, %eax
	syscall
	end

case signal_mask, slow
	mov $__NR_rt_sigprocmask, %eax
	mov $1, %edi		/* SIG_UNBLOCK */
	lea vector(%rip), %rsi
	xor %edx, %edx
	mov $8, %r10d
	syscall
	end

/* The rest end in a fault. */
case bad_operand, fault
	jz 1f
1:	mov %r11, forbidden(%rip)
case bad_operand_in_rsi, fault
	add %rbp, forbidden(%rip)
case bad_r11, fault
	inc %r11
	mov (%r11), %eax
case bad_pointer, fault
	jz 1f
1:	call *(%r11)
case bad_pointer_in_data, fault
	jmp *forbidden(%rip)
case call_without_stack, fault
	lea forbidden + 64(%rip), %rsp
	call leaf
case indirect_call_without_stack, fault
	lea leaf(%rip), %rcx
	lea forbidden + 64(%rip), %rsp
	call *%rcx
case return_without_stack, fault
	lea forbidden(%rip), %rsp
	jz 1f
1:	ret
case return_on_read_only_stack, fault
	lea 2f(%rip), %rsp
	ret
1:	ud2
	.pushsection .data.rel.ro, "aw"
2:	.quad 1b
	.popsection
case call_to_nowhere, fault
	call *%rbx
case jump_to_data, fault
	jmp word
case return_to_no_address, fault
	movabs $0x4141414141414141, %rdx
	push %rdx
	ret
case jump_to_no_address, fault
	movabs $0x4141414141414141, %rcx
	jmp *%rcx
case division, fault
	xor %r11d, %r11d
	div %r11
case invalid_opcode, fault
	nop
	.byte 0x06
case breakpoint, fault
	int3
case privileged, fault
	hlt
case misaligned, fault
	pushf
	orl $1 << 18, (%rsp)
	popf
	lea leaf(%rip), %rcx
	call *%rcx		/* the translator's own accesses are not aligned */
	mov 1(%rsp), %eax
	nop
cases_end:

	.section .data.cases, "aw"
	.quad 0

	.data
	.balign 4096
	.globl forbidden, progress, results, stack_bottom, stack_top
forbidden:
	.zero 4096
stack_bottom:
	.zero 256
stack_top:
	.zero 16
vector:	.quad 1 << 20, 3
word:	.quad 0
start:	.quad 0
own_stack:
	.quad 0
progress:
	.quad 0
results:
	.zero 18 * 8

	.section .note.GNU-stack, "", @progbits
