/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* Short-hand for maps, programs and helpers. <kernbed.h> includes it. */
#ifndef KERNBED_SHORTHAND_H
#define KERNBED_SHORTHAND_H

/* Gives up to three arguments without the commas between them. */
#define __kernbed_join(unused, first, second, third, ...) first second third
#define __kernbed_second(unused, value, ...) value

/*
 * A map: bpf_map(counts, HASH, __u32, __u64, 128); Any of the three with_ forms may follow, the
 * inner map last.
 */
#define bpf_map(name, TYPE, key_type, value_type, entries, ...) \
	struct {                                                \
		__uint(type, BPF_MAP_TYPE_##TYPE);              \
		__uint(max_entries, entries);                   \
		__type(key, key_type);                          \
		__type(value, value_type);                      \
		__kernbed_with(, ##__VA_ARGS__, , , )           \
	} name SEC(".maps")
#define __kernbed_with(...) __kernbed_join(__VA_ARGS__)

#define with_flags(flags) __uint(map_flags, flags);
/* The kernel heeds the node only with_flags(BPF_F_NUMA_NODE). */
#define with_numa_node(node) __uint(numa_node, node);
/* For a map of maps, whose value is a __u32: the maps in it are like `model`. */
#define with_inner_map(model) __array(values, typeof(model));

/* A hash keyed by process id: pid_map(name, value), or pid_map(name, value, entries). */
#define pid_map(name, value_type, ...) bpf_map(name, HASH, __u32, value_type, __kernbed_second(, ##__VA_ARGS__, 64))

/* A ring buffer, whose size is a power of two and a whole number of pages. */
#define ring_buffer(name, bytes)                    \
	struct {                                    \
		__uint(type, BPF_MAP_TYPE_RINGBUF); \
		__uint(max_entries, bytes);         \
	} name SEC(".maps")

/*
 * The program probe_FUNCTION, on entry to a kernel function, with its arguments:
 *
 *	probe(security_task_getpgid, struct task_struct *task) { pid = BPF_CORE_READ(task, tgid); return 0; }
 */
#define probe(function, ...)     \
	SEC("kprobe/" #function) \
	int BPF_KPROBE(probe_##function, ##__VA_ARGS__)

/* Only as many of `args` may be read as the system call has. */
struct syscall_enter_record {
	__u64 common;
	int number;
	unsigned long args[6];
};

struct syscall_exit_record {
	__u64 common;
	int number;
	long result;
};

/* The programs enter_NAME and exit_NAME, on a system call's tracepoints. The record is `ctx`. */
#define syscall_enter(name)                 \
	SEC("tp/syscalls/sys_enter_" #name) \
	int enter_##name(struct syscall_enter_record *ctx)
#define syscall_exit(name)                 \
	SEC("tp/syscalls/sys_exit_" #name) \
	int exit_##name(struct syscall_exit_record *ctx)

/* license(GPL); or license(Dual MIT/GPL); A version of 0 stands for the kernel that is running. */
#define license(name)                                 \
	char __kernbed_license[] SEC("license") = #name; \
	__u32 __kernbed_version SEC("version") = 0

/* Each read takes the place to fill, its size, and the address to read. */
#define probe_read(to, size, from) bpf_probe_read_kernel(to, size, (const void *)(from))
#define probe_read_str(to, size, from) bpf_probe_read_kernel_str(to, size, (const void *)(from))
#define probe_read_user(to, size, from) bpf_probe_read_user(to, size, (const void *)(from))
#define probe_read_user_str(to, size, from) bpf_probe_read_user_str(to, size, (const void *)(from))

/* Sends `size` bytes through this CPU's buffer in a PERF_EVENT_ARRAY. */
#define perf_event_output(ctx, map, data, size) bpf_perf_event_output(ctx, map, BPF_F_CURRENT_CPU, data, size)

/* Keys and values are given as they are, not by address, and a look-up has the value's type. */
#define map_lookup(map, key_)                                             \
	({                                                                \
		typeof(*(map)->key) __key = key_;                         \
		(typeof((map)->value))bpf_map_lookup_elem(map, &__key);   \
	})
#define map_update(map, key_, value_)                                     \
	({                                                                \
		typeof(*(map)->key) __key = key_;                         \
		typeof(*(map)->value) __value = value_;                   \
		bpf_map_update_elem(map, &__key, &__value, BPF_ANY);      \
	})

/* Returns only if the PROG_ARRAY has no program at `index`. */
#define tail_call(ctx, map, index) bpf_tail_call(ctx, map, index)

/*
 * Puts a structure among the skeleton's `types`: rust_type(struct record); The compiler describes only
 * the types of variables and maps, so one that is only sent through a buffer needs this.
 */
#define rust_type(type) __kernbed_keep(type, __COUNTER__)
#define __kernbed_keep(type, number) __kernbed_kept(type, number)
#define __kernbed_kept(type, number) type __kernbed_type_##number __attribute__((section(".data.kernbed_types")))

#endif
