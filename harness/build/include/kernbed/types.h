/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * The fields of the kernel's own types that tests use most. libbpf finds each one's real offset in
 * the kernel that loads the program (CO-RE), so neither their order nor the gaps matter.
 *
 * For a field that is not here, declare a type of your own with a suffix after three underscores:
 *
 *	struct task_struct___mine { int prio; } __kernel_type;
 *
 * or take every type of a kernel, with `kernbed kernel types > progs/vmlinux.h`.
 */
#ifndef KERNBED_TYPES_H
#define KERNBED_TYPES_H

#include <kernbed.h>

#define __kernel_type __attribute__((preserve_access_index))

#ifndef __VMLINUX_H__

struct cred {
	struct {
		__u32 val;
	} __kernel_type uid, euid;
} __kernel_type;

struct task_struct {
	/* The thread's id, and the process's. */
	int pid, tgid;
	unsigned int flags;
	char comm[16];
	struct task_struct *real_parent, *group_leader;
	const struct cred *cred;
} __kernel_type;

struct qstr {
	const unsigned char *name;
} __kernel_type;

struct inode {
	unsigned short i_mode;
	unsigned long i_ino;
	long long i_size;
} __kernel_type;

struct dentry {
	struct qstr d_name;
	struct dentry *d_parent;
	struct inode *d_inode;
} __kernel_type;

struct path {
	struct dentry *dentry;
} __kernel_type;

struct file {
	struct path f_path;
	struct inode *f_inode;
	unsigned int f_flags;
} __kernel_type;

struct linux_binprm {
	const char *filename;
	struct file *file;
	int argc;
} __kernel_type;

struct sock_common {
	unsigned short skc_family;
	__be32 skc_daddr, skc_rcv_saddr;
	__be16 skc_dport;
	__u16 skc_num;
	volatile unsigned char skc_state;
} __kernel_type;

struct sock {
	struct sock_common __sk_common;
	__u32 sk_mark;
	__u16 sk_protocol;
} __kernel_type;

struct socket {
	short type;
	struct sock *sk;
} __kernel_type;

struct sk_buff {
	unsigned int len;
	__be16 protocol;
	unsigned char *data;
} __kernel_type;

struct seq_file;

struct bpf_iter_meta {
	struct seq_file *seq;
	__u64 seq_num;
} __kernel_type;

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
} __kernel_type;

struct bpf_iter__task_file {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
	__u32 fd;
	struct file *file;
} __kernel_type;

struct bpf_iter__bpf_map_elem {
	struct bpf_iter_meta *meta;
	void *key, *value;
} __kernel_type;

#endif
#endif
