// SPDX-License-Identifier: MIT OR Apache-2.0
/* Adds up the cookies of the attachments that ran. */
#include <kernbed.h>

__u64 sum;

static __always_inline int add_cookie(void *ctx)
{
	if (in_test())
		sum += bpf_get_attach_cookie(ctx);
	return 0;
}

SEC("kprobe")
int on_probe(void *ctx)
{
	return add_cookie(ctx);
}

SEC("tp")
int on_tracepoint(void *ctx)
{
	return add_cookie(ctx);
}

SEC("perf_event")
int on_sample(void *ctx)
{
	return add_cookie(ctx);
}

license(Dual MIT/GPL);
