// SPDX-License-Identifier: MIT OR Apache-2.0
/* `outer` calls a helper that `inner` probes. */
#include <kernbed.h>

int outer_runs, inner_runs;
__u64 kept;

SEC("tp/signal/signal_generate")
int outer(void *record)
{
	if (in_test()) {
		outer_runs++;
		kept = bpf_get_numa_node_id();
	}
	return 0;
}

SEC("kprobe")
int inner(struct pt_regs *regs)
{
	inner_runs++;
	return 0;
}

license(Dual MIT/GPL);
