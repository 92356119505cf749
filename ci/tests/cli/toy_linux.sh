#!/usr/bin/env bash
# Lays out, in the working directory, a tree with as much of Linux's form as `kernbed validate` reads. Its Makefile
# compiles the C files as Kbuild does, and copies the kernel in $1 in the place of linking them.
set -euo pipefail
write() { mkdir -p "$(dirname "$1")" && cat > "$1"; }

write Makefile << EOF
KERNEL := $1
MAKEFLAGS += --no-builtin-rules
-include \$(O)/.config
include kernel/Makefile
allnoconfig olddefconfig:
	sed -i '/CONFIG_COMPAT=/d; /CONFIG_TINY=/d; /CONFIG_DRIVRE=/d' \$(O)/.config
	! grep -q ^CONFIG_EMULATION=y \$(O)/.config || echo CONFIG_COMPAT=y >> \$(O)/.config
bzImage: \$(obj-y:%=kernel/%)
	cp -r \$(KERNEL)/. \$(O)
kernel/%.o: options
	cd \$(O); \$(CURDIR)/compile \$*
options:
	mkdir -p \$(O)/kernel; sed -n 's/^\(CONFIG_.*\)=y/#define \1 1/p' \$(O)/.config > \$(O)/options.h
modules headers:
EOF
write compile << 'EOF'
#!/bin/sh -e
command="gcc -Wp,-MMD,kernel/.$1.o.d -include options.h -c -o kernel/$1.o ${0%/*}/kernel/$1.c"
$command
{ echo "savedcmd_kernel/$1.o := $command"; cat "kernel/.$1.o.d"; } > "kernel/.$1.o.cmd"
EOF
chmod +x compile
write Kbuild <<< 'obj-y += kernel/'
write Kconfig << 'EOF'
config EMULATION
	bool "Emulation"
config COMPAT
	def_bool y
	depends on EMULATION
config TINY
	def_bool !64BIT
config DRIVER
	bool "Driver"
EOF
write kernel/Makefile << 'EOF'
obj-y += sys.o
obj-$(CONFIG_DRIVER) += driver.o
EOF
write kernel/driver.c <<< 'int driver;'
write kernel/sys.c << 'EOF'
#define SYSCALL_DEFINE0(name) int name(void)

SYSCALL_DEFINE0(times)
{
	int now = 1;
#ifdef CONFIG_COMPAT
	now = 2;
#else
	now = 5;
#endif
#ifdef CONFIG_TINY
	now = 3;
#endif
#ifdef DEBUG
	now = 4;
	now++;
#endif
	return now;
}
EOF
write MAINTAINERS << 'EOF'
DRIVER
F:	kernel/driver.c
F:	tools/testing/selftests/devices/
EOF

tests=tools/testing/selftests
write $tests/Makefile << 'EOF'
TARGETS += devices
TARGETS += times
install:
	for target in $(TARGETS); do $(MAKE) -sC $$target && mkdir -p $(INSTALL_PATH) && cp -r $$target $(INSTALL_PATH) || exit; \
	ls $$target/*.sh | sed 's|/|:|' >> $(INSTALL_PATH)/kselftest-list.txt; done
EOF
write $tests/lib.mk <<< 'all:'
for target in devices times unlisted; do
    write $tests/$target/Makefile <<< 'include ../lib.mk'
    write $tests/$target/first.sh <<< '#!/bin/true'
done
write $tests/times/config <<< 'CONFIG_FOR_THE_TEST=y'
