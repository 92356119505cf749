// SPDX-License-Identifier: MIT OR Apache-2.0
/* XDP and tc programs that act on a packet's destination port. */
#include <kernbed.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>
#include <linux/udp.h>

__u16 blocked_port;
int dropped;
long result;

/* The port of a UDP or a TCP packet, whose headers start alike, else 0. */
static __always_inline __u16 destination_port(void *start, void *end)
{
	struct ethhdr *ethernet = start;
	struct iphdr *v4 = (void *)(ethernet + 1);
	struct ipv6hdr *v6 = (void *)(ethernet + 1);
	struct udphdr *ports;
	__u8 protocol;

	if ((void *)(v4 + 1) > end)
		return 0;
	if (ethernet->h_proto == bpf_htons(ETH_P_IP))
		ports = (void *)(v4 + 1), protocol = v4->protocol;
	else if (ethernet->h_proto == bpf_htons(ETH_P_IPV6))
		ports = (void *)(v6 + 1), protocol = v6->nexthdr;
	else
		return 0;
	if (protocol != IPPROTO_UDP && protocol != IPPROTO_TCP)
		return 0;
	return (void *)(ports + 1) > end ? 0 : bpf_ntohs(ports->dest);
}

#define is_blocked(packet) (destination_port((void *)(long)packet->data, (void *)(long)packet->data_end) == blocked_port)

SEC("xdp")
int xdp_filter(struct xdp_md *packet)
{
	if (!is_blocked(packet))
		return XDP_PASS;
	dropped++;
	return XDP_DROP;
}

/* Cuts four bytes off the end, and then asks for more room in front than there is. */
SEC("xdp")
int xdp_trim(struct xdp_md *packet)
{
	bpf_xdp_adjust_tail(packet, -4);
	result = bpf_xdp_adjust_head(packet, -4096);
	return XDP_TX;
}

SEC("tc")
int tc_filter(struct __sk_buff *skb)
{
	if (!is_blocked(skb))
		return TC_ACT_OK;
	dropped++;
	return TC_ACT_SHOT;
}

/* Writes a ! over the last byte, and then tries the byte after it. */
SEC("tc")
int tc_exclaim(struct __sk_buff *skb)
{
	char mark = '!';

	bpf_skb_store_bytes(skb, skb->len - 1, &mark, 1, 0);
	result = bpf_skb_store_bytes(skb, skb->len, &mark, 1, 0);
	return TC_ACT_OK;
}

license(Dual MIT/GPL);
