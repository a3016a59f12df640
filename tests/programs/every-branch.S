/* SPDX-License-Identifier: MIT */
/* Every kind of branch and fault that an encoder can get wrong, with no libc. Build with -nostdlib -static. */
#include <asm/unistd.h>

#define SIGILL 4
#define SIGFPE 8
#define SIGUSR1 10
#define SIGSEGV 11
#define SA_SIGINFO_AND_RESTORER 0x04000004
#define CONTEXT_RIP 168

.macro function name
	.type \name, @function
\name:
.endm

.macro end name
	.size \name, . - \name
.endm

	.text
	.globl _start
function _start
	.irp signal, SIGILL, SIGFPE, SIGUSR1, SIGSEGV
	mov $\signal, %edi
	call catch
	.endr
	call conditions
	call counted_loops
	mov $100, %edi			/* deeper than the return stack */
	call recurse
	call odd_returns
	call faults
	call many_targets
	mov $__NR_exit, %eax
	xor %edi, %edi
	syscall
end _start

function conditions
	mov $40, %ecx
1:	test $1, %cl
	jz 2f
	test $2, %cl
	jz 2f
	nop
2:	xor %eax, %eax
	jnz 3f
	jz 3f
	nop
3:	cmp $20, %ecx
	{disp32} jb 4f
	nop
4:	jo 5f				/* both ways lead to the same place */
5:	dec %ecx
	jnz 1b
	rep ret
end conditions

function counted_loops
	mov $5, %ecx
1:	nop
	loop 1b
	jrcxz 2f
	nop
2:	mov $3, %ecx
	jrcxz 3f
	nop
3:	cmp %eax, %eax
	loope 3b
	lea buffer(%rip), %rdi
	rep stosb			/* no repeats at all */
	mov $50, %ecx
	rep stosb
	lea buffer(%rip), %rdi
	mov %rdi, %rsi
	mov $9, %ecx
	repe cmpsb
	lock incl buffer(%rip)
	ret
end counted_loops

function recurse
	dec %edi
	jz 1f
	call recurse
1:	ret
end recurse

function leaf
	ret
end leaf

function odd_returns
	call 1f				/* only fetches the IP */
1:	pop %rax
	lea 2f(%rip), %rax		/* a return with no call */
	push %rax
	ret
2:	call skips_a_frame
	push %rax
	call pops_argument
	call leaf
	ret
skips_a_frame:				/* as longjmp does */
	call 1f
	ud2
1:	add $8, %rsp
	ret
pops_argument:
	ret $8
end odd_returns

/* The handler goes on at %r12. Each fault is in the middle of a block. */
.macro survive instruction:vararg
	lea 9f(%rip), %r12
	nop
	\instruction
	xor %eax, %eax			/* so the result is never used */
	xor %edx, %edx
9:
.endm

function faults
	xor %ebx, %ebx
	survive mov (%rbx), %eax
	survive movl $1, (%rbx)
	survive divl %ebx
	survive idivq %rbx
	survive ud2
	survive call *(%rbx)
	mov $__NR_getpid, %eax
	syscall
	mov %eax, %edi
	mov $SIGUSR1, %esi
	mov $__NR_kill, %eax
	survive syscall
	ret
end faults

/* Enough trace for a few PSBs, which fall between calls and their returns. */
function many_targets
	mov $600, %r13d
1:	lea leaf(%rip), %rax
	call *%rax
	call through_jump
	dec %r13d
	jnz 1b
	ret
through_jump:
	notrack jmp *%rax
end many_targets

function catch
	mov $__NR_rt_sigaction, %eax
	lea action(%rip), %rsi
	xor %edx, %edx
	mov $8, %r10d
	syscall
	ret
end catch

function handler
	call leaf
	mov %r12, CONTEXT_RIP(%rdx)
	ret
end handler

function restorer
	mov $__NR_rt_sigreturn, %eax
	syscall
end restorer

	.data
action:	.quad handler, SA_SIGINFO_AND_RESTORER, restorer, 0
buffer:	.zero 64

	.section .note.GNU-stack, "", @progbits
