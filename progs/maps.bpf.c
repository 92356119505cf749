// SPDX-License-Identifier: MIT OR Apache-2.0
/* A map of each common type, and a program that changes them from the kernel's side. */
#include <kernbed.h>

struct account {
	__u8 level;
	__u64 balance;
};

bpf_map(accounts, HASH, __u32, struct account, 3);
bpf_map(slots, ARRAY, __u32, __u64, 4);
bpf_map(constants, ARRAY, __u32, __u64, 1, with_flags(BPF_F_RDONLY_PROG));
bpf_map(per_cpu, PERCPU_ARRAY, __u32, __u32, 1);

struct {
	__uint(type, BPF_MAP_TYPE_QUEUE);
	__uint(max_entries, 3);
	__type(value, __u32);
} queue SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_STACK);
	__uint(max_entries, 3);
	__type(value, __u32);
} stack SEC(".maps");

/* Pays account 1 by its level, and opens account 9. */
SEC("raw_tp")
int pay(void *ctx)
{
	struct account *account = map_lookup(&accounts, 1);

	if (account)
		account->balance += 100 * account->level;
	return map_update(&accounts, 9, ((struct account){ .level = 9 }));
}

/* Returns the sum of the slots, and of a fifth if there is one. */
SEC("raw_tp")
int sum_slots(void *ctx)
{
	int sum = 0;

	for (int i = 0; i < 5; i++) {
		__u64 *slot = map_lookup(&slots, i);

		sum += slot ? *slot : 0;
	}
	return sum;
}

SEC("raw_tp")
int count_on_this_cpu(void *ctx)
{
	__u32 *count = map_lookup(&per_cpu, 0);

	if (count)
		++*count;
	return bpf_get_smp_processor_id();
}

/* Moves the queue's next value to the stack. */
SEC("raw_tp")
int move_one(void *ctx)
{
	__u32 value;

	return bpf_map_pop_elem(&queue, &value) ?: bpf_map_push_elem(&stack, &value, BPF_ANY);
}

SEC("?raw_tp")
int writes_a_constant(void *ctx)
{
	return map_update(&constants, 0, 1);
}

license(Dual MIT/GPL);
