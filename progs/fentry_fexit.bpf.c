// SPDX-License-Identifier: MIT OR Apache-2.0
/* Notes the arguments and the result of getpgid, and the order in which the programs ran. */
#include <kernbed.h>

int steps, entry_step, exit_step;
long entry_pid, exit_pid, result;
__u64 function, arg_count;

SEC("fentry/" KERNBED_SYSCALL(getpgid))
int BPF_PROG(on_entry, struct pt_regs *regs)
{
	if (in_test()) {
		entry_step = ++steps;
		entry_pid = PT_REGS_PARM1_SYSCALL(regs);
		function = bpf_get_func_ip(ctx);
	}
	return 0;
}

SEC("fexit/" KERNBED_SYSCALL(getpgid))
int BPF_PROG(on_exit, struct pt_regs *regs, long returned)
{
	if (in_test()) {
		exit_step = ++steps;
		exit_pid = PT_REGS_PARM1_SYSCALL(regs);
		result = returned;
		arg_count = bpf_get_func_arg_cnt(ctx);
	}
	return 0;
}

/* On entry there is no result to read. */
SEC("?fentry/" KERNBED_SYSCALL(getpgid))
int BPF_PROG(reads_too_soon, struct pt_regs *regs, long returned)
{
	result = returned;
	return 0;
}

license(Dual MIT/GPL);
