// SPDX-License-Identifier: MIT OR Apache-2.0
/* Four kinds of probe, each of which writes a value of its own. A return probe adds what was returned. */
#include <kernbed.h>

int kprobe_value, kretprobe_value, uprobe_value, uretprobe_value;

static __always_inline int mark(int *place, int value)
{
	if (in_test())
		*place = value;
	return 0;
}

SEC("kprobe")
int on_kprobe(struct pt_regs *regs)
{
	return mark(&kprobe_value, 11);
}

SEC("kretprobe")
int on_kretprobe(struct pt_regs *regs)
{
	return mark(&kretprobe_value, 22 + PT_REGS_RC(regs));
}

SEC("uprobe")
int on_uprobe(struct pt_regs *regs)
{
	return mark(&uprobe_value, 33);
}

SEC("uretprobe")
int on_uretprobe(struct pt_regs *regs)
{
	return mark(&uretprobe_value, 44 + PT_REGS_RC(regs));
}

license(Dual MIT/GPL);
