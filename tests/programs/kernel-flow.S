/*
 * For tests/cli/kernel-flow.py: a program, or with -DKERNEL a kernel, a module and a BPF program. Every instruction has
 * a label, by which the tests name the flow.
 */
#define FUNCTION(name) .globl name; .type name, @function; name
#define END(name) .size name, . - name

#ifndef KERNEL
FUNCTION(_start):		call reader
u_done:				nop
u_end:				hlt
END(_start)
FUNCTION(reader):		syscall
u_again:			jnz reader
u_return:			ret
END(reader)
FUNCTION(clone):		call writer
t_done:				jmp clone
END(clone)
FUNCTION(writer):		syscall
t_return:			ret
END(writer)
FUNCTION(on_signal):		ret
END(on_signal)
FUNCTION(__restore_rt):		syscall
END(__restore_rt)
#else
	.globl _text, _start
_text:
_start:
FUNCTION(entry_SYSCALL_64):	mov %rax, %cr3
e_call:				call do_syscall_64
e_return:			sysretq
END(entry_SYSCALL_64)
FUNCTION(do_syscall_64):	.byte 0x0f, 0x1f, 0x44, 0x00, 0x00 /* a NOP, which is patched into a call of `hook` */
d_call:				call *%rax
d_again:			jnz do_syscall_64
d_return:			ret
END(do_syscall_64)
FUNCTION(hook):			ret
END(hook)
FUNCTION(sys_yield):		call __schedule
y_return:			ret
END(sys_yield)
FUNCTION(__schedule):		call sched_out
s_switch:			call __switch_to_asm
s_in:				call sched_in
s_return:			ret
END(__schedule)
FUNCTION(sched_out):		call write_msr
o_return:			ret
END(sched_out)
FUNCTION(sched_in):		call write_msr
i_return:			ret
END(sched_in)
FUNCTION(write_msr):		wrmsr
m_return:			ret
END(write_msr)
FUNCTION(__switch_to_asm):	jmp __switch_to
END(__switch_to_asm)
FUNCTION(__switch_to):		ret
END(__switch_to)
FUNCTION(asm_timer_interrupt):	call hook
a_return:			iretq
END(asm_timer_interrupt)
	.balign 4096
FUNCTION(module_read):		nop
r_return:			ret
END(module_read)
	.balign 4096
FUNCTION(bpf_prog_filter):	nop
b_return:			ret
END(bpf_prog_filter)
	.balign 4096
#endif
