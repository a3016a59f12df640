/* For tests/cli/packet-orders.py. Every instruction has a label, by which the tests name the flow. */
	.globl _start
_start:		call outer
returned:	syscall
outer:		call thunk
trapped:	syscall
thunk:		ret		/* a retpoline's, which goes to `target` */
target:		ret

	.balign 64
filtered:	call outside
came_back:	syscall
	.balign 64
outside:	nop
outside_call:	syscall
