/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * What a BPF program needs to start: the kernel's user-space types, libbpf's helpers, our
 * short-hand and the annotations. A vmlinux.h that is included first takes the types' place.
 */
#ifndef KERNBED_H
#define KERNBED_H

#ifndef __VMLINUX_H__
#include <stdbool.h>
#include <stddef.h>

#include <linux/bpf.h>
#include <linux/bpf_perf_event.h>
#include <linux/ptrace.h>
#include <linux/types.h>
#endif
#include <linux/errno.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include <kernbed/expect.h>
/* Its names have no prefix, so a program that has its own `probe` or `license` can do without. */
#ifndef KERNBED_NO_SHORTHAND
#include <kernbed/shorthand.h>
#endif

/* The function by which the kernel enters a system call: SEC("fentry/" KERNBED_SYSCALL(getpgid)) */
#if defined(__TARGET_ARCH_x86)
#define KERNBED_SYSCALL(name) "__x64_sys_" #name
#elif defined(__TARGET_ARCH_arm64)
#define KERNBED_SYSCALL(name) "__arm64_sys_" #name
#endif

/* The id of the process that the program runs for, as getpid() gives it. */
static __always_inline __u32 current_pid(void)
{
	return bpf_get_current_pid_tgid() >> 32;
}

/* load! and open! fill this in. Not with SEC, which would keep it in objects that do not use it. */
static const volatile __u32 __kernbed_pid __attribute__((section(".rodata.kernbed")));

/* Whether the program runs for the test that loaded it, in any of its threads. */
static __always_inline bool in_test(void)
{
	return current_pid() == __kernbed_pid;
}

#endif
