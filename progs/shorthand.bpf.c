// SPDX-License-Identifier: MIT OR Apache-2.0
/* Uses each piece of the short-hand. */
#include <kernbed/types.h>

bpf_map(sparse, HASH, __u16, __u64, 5, with_flags(BPF_F_NO_PREALLOC));
bpf_map(inner, ARRAY, __u32, __u32, 1);
bpf_map(outer, ARRAY_OF_MAPS, __u32, __u32, 2, with_inner_map(inner));
bpf_map(far_away, ARRAY, __u32, __u32, 1, with_flags(BPF_F_NUMA_NODE), with_numa_node(7));
bpf_map(jumps, PROG_ARRAY, __u32, __u32, 1);
bpf_map(results, PERF_EVENT_ARRAY, int, int, 0);
pid_map(calls, __u32);
pid_map(few, __u64, 3);

int asked_tgid, asked_pid, through_outer;
char asked_comm[16], path[16], path_start[4];
long user_as_kernel;

probe(security_task_getpgid, struct task_struct *task)
{
	if (in_test()) {
		asked_tgid = BPF_CORE_READ(task, group_leader, tgid);
		probe_read(&asked_pid, sizeof(asked_pid), &task->pid);
		probe_read_str(asked_comm, sizeof(asked_comm), task->comm);
	}
	return 0;
}

syscall_enter(chdir)
{
	__u32 *count = map_lookup(&calls, current_pid()), key = 0, *value;
	void *nested = map_lookup(&outer, 1);
	char unused;

	if (!in_test())
		return 0;
	map_update(&calls, current_pid(), count ? *count + 1 : 1);
	probe_read_user_str(path, sizeof(path), ctx->args[0]);
	probe_read_user(path_start, sizeof(path_start), ctx->args[0]);
	user_as_kernel = probe_read(&unused, 1, ctx->args[0]);
	value = nested ? bpf_map_lookup_elem(nested, &key) : NULL;
	through_outer = value ? *value : -1;
	return 0;
}

syscall_exit(chdir)
{
	if (in_test())
		tail_call(ctx, &jumps, 0);
	return 0;
}

SEC("!tp/syscalls/sys_exit_chdir")
int send_result(struct syscall_exit_record *ctx)
{
	long result = ctx->result;

	perf_event_output(ctx, &results, &result, sizeof(result));
	return 0;
}

license(GPL);
