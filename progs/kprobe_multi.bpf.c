// SPDX-License-Identifier: MIT OR Apache-2.0
/* Notes which function each probe fired on, in the slot that its cookie names. */
#include <kernbed.h>

__u64 entered[2];
long returned[2];

SEC("kprobe.multi")
int on_entry(struct pt_regs *regs)
{
	if (in_test())
		entered[bpf_get_attach_cookie(regs) & 1] = bpf_get_func_ip(regs);
	return 0;
}

SEC("kretprobe.multi")
int on_return(struct pt_regs *regs)
{
	if (in_test())
		returned[bpf_get_attach_cookie(regs) & 1] = PT_REGS_RC(regs);
	return 0;
}

license(Dual MIT/GPL);
