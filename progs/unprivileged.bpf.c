// SPDX-License-Identifier: MIT OR Apache-2.0
/* A socket filter that any user may load, and one that gives a kernel address away. */
#include <kernbed.h>

SEC("socket")
int harmless(struct __sk_buff *skb)
{
	return 0;
}

SEC("?socket")
long leaks_a_pointer(struct __sk_buff *skb)
{
	return (long)skb;
}

license(Dual MIT/GPL);
