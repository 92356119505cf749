// SPDX-License-Identifier: MIT OR Apache-2.0
/* Suppresses exactly the samples that are taken at one address. */
#include <kernbed.h>

__u64 skipped_ip;

SEC("perf_event")
int filter(struct bpf_perf_event_data *sample)
{
	return PT_REGS_IP(&sample->regs) != skipped_ip;
}

license(Dual MIT/GPL);
