// SPDX-License-Identifier: MIT OR Apache-2.0
/* `start` jumps through slot `wanted`, and each program returns a value of its own. */
#include <kernbed.h>

bpf_map(jumps, PROG_ARRAY, __u32, __u32, 4);

__u32 wanted, depth;

SEC("tc")
int start(struct __sk_buff *skb)
{
	tail_call(skb, &jumps, wanted);
	return 1;
}

SEC("tc")
int twenty(struct __sk_buff *skb)
{
	return 20;
}

SEC("tc")
int again(struct __sk_buff *skb)
{
	depth++;
	tail_call(skb, &jumps, wanted);
	return 300;
}

SEC("xdp")
int stranger(struct xdp_md *packet)
{
	return XDP_PASS;
}

license(Dual MIT/GPL);
