// SPDX-License-Identifier: MIT OR Apache-2.0
/* What the verifier takes and refuses, and what the programs that it takes return. */
#include <kernbed.h>

bpf_map(values, HASH, __u32, __u64, 1);
/* Only root may make this one, which must not keep the unprivileged cases from loading. */
bpf_map(privileged, LRU_HASH, __u32, __u64, 1);

SEC("socket")
int a_program_with_no_annotation_must_load(void *ctx)
{
	return 0;
}

SEC("socket")
__description("exit, with nothing in r0")
__failure __msg("R0 !read_ok")
__failure_unpriv
__naked void no_result(void)
{
	asm volatile("exit;");
}

SEC("socket")
__failure __msg("call bpf_map_lookup_elem") __msg("R{{[0-9]}} invalid mem access 'map_value_or_null'")
int unchecked_lookup(void *ctx)
{
	return *map_lookup(&values, 1);
}

SEC("tc")
__success __retval(64)
int a_test_run_has_64_bytes(struct __sk_buff *skb)
{
	return skb->len;
}

SEC("syscall")
__retval(-ENOENT)
int each_case_has_fresh_maps(void *ctx)
{
	__u32 key = 1;

	return bpf_map_delete_elem(&values, &key) ?: map_update(&values, key, 1);
}

SEC("socket")
__description("division by zero gives zero")
__success __retval(0) __success_unpriv
__naked void divides_by_zero(void)
{
	asm volatile("r0 = 7; r1 = 0; r0 /= r1; exit;");
}

/* Only a user with privilege may learn an address. */
SEC("socket")
__success __retval(POINTER_VALUE)
__failure_unpriv __msg_unpriv("R0 leaks addr") __not_msg_unpriv("R0 !read_ok")
__naked void returns_a_pointer(void)
{
	asm volatile("r0 = r1; exit;");
}

SEC("socket")
__retval_unpriv(0x2a)
__naked void runs_without_privilege(void)
{
	asm volatile("r0 = 42; exit;");
}

/* Refused without privilege, but not with these two. */
SEC("xdp")
__success_unpriv __caps_unpriv(CAP_BPF | CAP_NET_ADMIN)
int xdp_with_two_capabilities(void *ctx)
{
	return XDP_PASS;
}

SEC("xdp")
__failure_unpriv __caps_unpriv(CAP_BPF)
int xdp_with_one_capability(void *ctx)
{
	return XDP_PASS;
}

/* The full log has each path that the verifier walks, and no dead one. */
SEC("socket")
__log_level(2)
__msg("R10=fp0") __msg("0: (b7) r0 = 1") __not_msg("r0 = 2") __msg("3: (95) exit")
__naked void a_dead_branch_is_not_walked(void)
{
	asm volatile("r0 = 1; if r0 != 0 goto +1; r0 = 2; exit;");
}

#define UNALIGNED_READ                                   \
	"r0 = 0; r2 = *(u32 *)(r1 + 0); r3 = *(u32 *)(r1 + 4);" \
	"r4 = r2; r4 += 8; if r4 > r3 goto +1; r0 = *(u32 *)(r2 + 1); exit;"

SEC("xdp")
__flag(BPF_F_STRICT_ALIGNMENT) __flag(!BPF_F_STRICT_ALIGNMENT) __success __arch_x86_64 __arch_arm64
__naked void an_unaligned_read(void)
{
	asm volatile(UNALIGNED_READ);
}

SEC("xdp")
__flag(BPF_F_STRICT_ALIGNMENT) __failure __msg("misaligned packet access")
__naked void an_unaligned_read_where_that_is_forbidden(void)
{
	asm volatile(UNALIGNED_READ);
}

license(Dual MIT/GPL);
