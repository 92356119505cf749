// SPDX-License-Identifier: MIT OR Apache-2.0
/* What becomes of a program after the verifier has taken it. */
#include <kernbed/types.h>

SEC("socket")
__flag(BPF_F_TEST_RND_HI32)
__xlated("0: w0 = 1") __xlated("...") __xlated("r{{[0-9]+}} <<= 32")
__naked void noise_can_be_asked_for(void)
{
	asm volatile("w0 = 1; w0 += 1; exit;");
}

SEC("socket")
__retval(1)
__xlated("0: r0 = 1") __xlated("1: exit")
/* Without privilege, dead code is made harmless where it stands. */
__xlated_unpriv("0: r0 = 1") __xlated_unpriv("...") __xlated_unpriv("3: exit")
__naked void dead_code_goes(void)
{
	asm volatile("r0 = 1; if r0 != 0 goto +1; r0 = 2; exit;");
}

SEC("socket")
__xlated("r0 = 7") __xlated("if r1 != 0x0 goto pc+2") __xlated("w0 ^= w0") __xlated("...") __xlated("r0 /= r1")
__naked void a_division_is_guarded(void)
{
	asm volatile("r1 = *(u32 *)(r1 + 0); r0 = 7; r0 /= r1; exit;");
}

SEC("socket")
__load_if_JITed()
__arch_s390x __jited("this is checked on no other")
__arch_x86_64
__jited("	movl	$0x2a, %eax") __jited("...") __jited("	leave")
__jited_unpriv("	movl	$0x{{[0-9a-f]+}}, %eax")
__arch_arm64
__jited("	mov	x{{[0-9]+}}, #0x2a") __jited("...") __jited("	ret")
__jited_unpriv("	mov	{{[wx][0-9]+}}, #")
__naked void a_constant_is_one_move(void)
{
	asm volatile("r0 = 42; exit;");
}

SEC("socket")
__auxiliary __auxiliary_unpriv
int target(struct __sk_buff *skb)
{
	return 9;
}

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(values, int(struct __sk_buff *));
} jumps SEC(".maps") = { .values = { target } };

SEC("socket")
__retval(9) __retval_unpriv(9)
int reaches_an_auxiliary_program(struct __sk_buff *skb)
{
	tail_call(skb, &jumps, 0);
	return 1;
}

/* In the other file's types, and in no kernel's, the field lies 24 bytes in. */
struct elsewhere {
	int wanted;
} __kernel_type;

SEC("socket")
__btf_path("other_types.bpf.o") __retval(24)
int relocates_against_other_types(void *ctx)
{
	return bpf_core_field_offset(struct elsewhere, wanted);
}

license(Dual MIT/GPL);
