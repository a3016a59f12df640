/* SPDX-License-Identifier: MIT */
/* Each kind of edge, taken a number of times that follows from ROUNDS. The tests name places by their MARK. */
#define ROUNDS 1200
#define FUNCTION(name) .type name, @function; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name
/* An absolute symbol, since BOLT would take a label for a second entry to the function. */
#define MARK(name, function) .set mark_##name, . - function; .L##name:

	.text
FUNCTION(leaf)
	ret
END(leaf)

FUNCTION(tail)
MARK(tail_call, tail)
	jmp leaf
END(tail)

	.globl main
FUNCTION(main)
	push %rbx
	.cfi_def_cfa_offset 16
MARK(before_loop, main)
	xor %ebx, %ebx
MARK(loop, main)
	test $3, %bl
MARK(unless_fourth, main)
	jnz .Ldispatch
MARK(call_leaf, main)
	call leaf

MARK(dispatch, main)
	mov %ebx, %eax
	xor %edx, %edx
	mov $3, %ecx
	div %ecx
	mov %edx, %edx
MARK(switch, main)
	jmp *.Lcases(, %rdx, 8)
MARK(case_0, main)
	mov $leaf, %eax
MARK(break, main)
	jmp .Ljoin
MARK(case_1, main)
	inc %ecx
MARK(case_2, main)
	mov $tail, %eax
MARK(join, main)
	call *%rax

	cmp $ROUNDS, %ebx
MARK(never, main)
	ja .Lagain
MARK(count, main)
	inc %ebx
MARK(again, main)
	cmp $ROUNDS, %ebx
MARK(repeat, main)
	jb .Lloop
MARK(call_library, main)
	call getpid
	xor %eax, %eax
	pop %rbx
	.cfi_def_cfa_offset 8
	ret
END(main)

	.section .rodata
	.balign 8
.Lcases:
	.quad .Lcase_0, .Lcase_1, .Lcase_2

	.section .note.GNU-stack, "", @progbits
