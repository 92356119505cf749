// SPDX-License-Identifier: MIT OR Apache-2.0
/* Programs that count how often they run for the test, and are attached by it. */
#include <kernbed.h>
#include <asm/unistd.h>

int first_runs, second_runs, kprobe_runs, raw_runs;

SEC("tp")
int first(void *record)
{
	first_runs += in_test();
	return 1;
}

SEC("tp")
int second(void *record)
{
	second_runs += in_test();
	return 1;
}

SEC("kprobe")
int on_kprobe(struct pt_regs *regs)
{
	kprobe_runs += in_test();
	return 1;
}

/* For sys_enter. */
SEC("raw_tp")
int BPF_PROG(on_raw, struct pt_regs *regs, long number)
{
	raw_runs += in_test() && number == __NR_getpgid;
	return 0;
}

license(Dual MIT/GPL);
