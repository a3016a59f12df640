/*
 * Code for tests/cli/construct.py, which writes the packets that a CPU would: a program, its KERNEL, or a GUEST at the
 * kernel's address. It is never run. Every instruction has a label, so that a flow can be written as names.
 */
#define FUNCTION(name) .type name, @function; name
#define END(name) .size name, . - name

	.text
	.globl _start
#if defined(KERNEL)
_start:
_text:
FUNCTION(entry):	call helper
k_enter:	jnz k_leave
k_vmresume:	vmresume
k_vmexit:	nop
k_leave:	sysretq
END(entry)
FUNCTION(helper):	nop
k_return:	ret
END(helper)
#ifndef UNPADDED
	.balign 4096, 0xcc
#endif

#elif defined(GUEST)
_start:
FUNCTION(guest):	nop
g_loop:		jnz guest
g_cpuid:	cpuid
END(guest)

#else
FUNCTION(_start):	call work
u_call:		call request
u_last:		nop
u_end:		hlt
END(_start)
FUNCTION(work):	mov $2, %ecx
u_load:		mov (%rsp), %rax
u_ptwrite:	ptwrite %rax
u_count:	dec %ecx
u_loop:		jnz u_load
u_wait:		nop
u_worked:	ret
END(work)
FUNCTION(request):	syscall
u_check:	jz u_answered
u_fix:		nop
u_answered:	ret
END(request)
#endif

	.section .note.GNU-stack, "", @progbits
