/* SPDX-License-Identifier: MIT */
/* See entry.h. */
#include <asm/unistd.h>

#include "ptsoft/runtime/entry.h"
#include "ptsoft/translate/state.h"

#define SAVED(name) %gs:STATE_REGISTERS + OFFSET_##name
#define PLAIN_FLAGS 2 /* with DF and AC clear, as C needs them */
#define TRAP_FLAG_BIT 8
#define USER_CS 0x33
#define USER_SS 0x2b

/* All but rcx, rdi, rsp and r11. */
#define MOST_REGISTERS(DO)                                                                     \
	DO(rax); DO(rbx); DO(rdx); DO(rsi); DO(rbp); DO(r8); DO(r9); DO(r10); DO(r12); DO(r13); \
	DO(r14); DO(r15)
#define SAVE(name) mov %name, SAVED(name)
#define RESTORE(name) mov SAVED(name), %name
#define LOAD(name) mov OFFSET_##name(%rdi), %name

.macro label name
	.globl \name
	.hidden \name
\name:
.endm

	.text
label _start
	mov %rsp, %rdi
	call runtime_start
	hlt

label runtime_entry
	SAVE(rsp)
	mov %gs:STATE_STACK, %rsp
	pushfq
	popq SAVED(flags)
	btrq $TRAP_FLAG_BIT, SAVED(flags)	/* that of a debugger which steps through here */
	MOST_REGISTERS(SAVE)
	SAVE(rcx)
	SAVE(rdi)
	mov %r11, %gs:STATE_CURSOR
label runtime_resume
	mov %gs:STATE_STACK, %rsp
	pushq $PLAIN_FLAGS
	popfq
	mov %gs:0, %rdi
	call dispatch
label runtime_leave
	cmpb $0, %gs:STATE_HAS_SIGNAL
	jne runtime_resume
	pushq SAVED(flags)
	popfq
	MOST_REGISTERS(RESTORE)
	RESTORE(rcx)
	RESTORE(rdi)
	RESTORE(rsp)
	mov %gs:STATE_CURSOR, %r11
	jmp *%gs:STATE_NEXT
label runtime_leave_end

label guarded_system_call
	.irp name, rbx, rbp, r12, r13, r14, r15
	push %\name
	.endr
	mov %rsp, %gs:STATE_CALL_STACK
	MOST_REGISTERS(LOAD)
	LOAD(rsp)
	LOAD(rdi)
	xor %ecx, %ecx	/* only SYSCALL sets it, which tells a restart from a first try */
label guarded_test
	cmpb $0, %gs:STATE_HAS_SIGNAL
	jne 1f
label guarded_instruction
	syscall
label guarded_return
	mov %gs:STATE_CALL_STACK, %rsp
	.irp name, r15, r14, r13, r12, rbp, rbx
	pop %\name
	.endr
	ret
1:	mov $CALL_NOT_ENTERED, %rax
	jmp guarded_return

label frame_trap
label frame_trap_instruction
	hlt
	ret

label clone_system_call
	mov %rdi, %rax
	mov %rsi, %rdi
	mov %rdx, %rsi
	mov %rcx, %rdx
	mov %r8, %r10
	mov %r9, %r8
	mov 8(%rsp), %r9
	syscall
	test %rax, %rax
	jz 1f
	ret
1:	mov %r9, %rdi
	call thread_begin

label exit_system_call
	mov %rdi, %rax
	mov %rsi, %rdi
	movb $1, (%rdx)
	syscall

label jump_natively
	pushq $USER_SS
	pushq OFFSET_rsp(%rdi)
	pushq OFFSET_flags(%rdi)
	pushq $USER_CS
	pushq OFFSET_rip(%rdi)
	MOST_REGISTERS(LOAD)
	LOAD(rcx)
	LOAD(r11)
	LOAD(rdi)
	iretq

label signal_entry
	pushq $PLAIN_FLAGS
	popfq
	jmp signal_handler

/* The thread sleeps with its IP at the restorer, which debuggers know by its bytes. */
label sleep_on_frame
	mov %rdi, %rsp
	mov $__NR_pause, %eax
	syscall
label signal_restorer
	movq $__NR_rt_sigreturn, %rax
	syscall

	.section .note.GNU-stack, "", @progbits
