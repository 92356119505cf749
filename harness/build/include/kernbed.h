/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* What a BPF program needs to start: the kernel's user-space types and libbpf's helpers. */
#ifndef KERNBED_H
#define KERNBED_H

#include <stdbool.h>
#include <stddef.h>

#include <linux/bpf.h>
#include <linux/bpf_perf_event.h>
#include <linux/errno.h>
#include <linux/ptrace.h>
#include <linux/types.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

/* The id of the process that the program runs for, as getpid() gives it. */
static __always_inline __u32 current_pid(void)
{
	return bpf_get_current_pid_tgid() >> 32;
}

#endif
