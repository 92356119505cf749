//! What a running guest sees of the changes on the host.

use std::fs;

use kernbed_fixtures::{Terminal, output, sh};

use crate::terminal::shell;
use crate::{GENERIC, kernbed, scratch, script, text};

const BEFORE: &str = "mkdir folder removed; for name in edited overwritten grown deleted own folder/inner; do echo old > $name; done
    ln -s edited link; printf '#!/bin/sh\necho old\n' > program; chmod +x program; touch closed";
const CHANGES: &str = "sed -i s/old/new/ edited program own; echo new > overwritten; echo new >> grown; rm deleted; rmdir removed
    echo new > added; mv folder former; mkdir folder; echo new > folder/inner; ln -sfn added link; chmod 600 closed";
const LOOK: &str = "echo $(cat edited overwritten grown added folder/inner own; ./program; readlink link; stat -c %a closed; ls -d deleted removed former)";

#[test]
#[ignore = "full: every_kind_of_change"]
fn every_kind_of_change_shows_unless_the_guest_has_written_that_path() {
    for flags in [&["--share=virtiofs"][..], &["--share=9p", "-k", GENERIC], &["-k", "apt:6.1"]] {
        let dir = scratch();
        sh(&dir, BEFORE, &[]);
        // The keyboard is not handed over, so only time brings the changes.
        let mut command = script(
            flags,
            &format!("set +e; exec 2> /dev/null; echo mine > own; {LOOK}; read -r line; sleep 2; {LOOK}"),
        );
        command.current_dir(&dir);
        let mut guest = Terminal::start(command);
        guest.expect("old old old old mine old edited 644 deleted removed");
        sh(&dir, CHANGES, &[]);
        // 9p tells a file's versions apart by its size and its time of modification.
        let mode = if flags.contains(&"--share=9p") { 644 } else { 600 };
        guest.send("\n").expect(&format!("new new old new new new mine new added {mode} former\r\n"));
        assert_eq!(guest.finish(), Some(0));
    }
}

#[test]
#[ignore = "full: reloaded_ten_times"]
fn a_module_is_rebuilt_on_the_host_and_reloaded_ten_times_in_one_shell() {
    let dir = scratch();
    let headers = output(&mut kernbed(&["kernel", "headers"])).exits(0).stdout.trim().to_owned();
    fs::write(dir.path().join("Kbuild"), "obj-m := value.o\n").unwrap();
    let mut terminal = shell(&[]);
    terminal.expect("READY> ");
    for value in 100..110 {
        let source = format!(
            "#include <linux/moduleparam.h>\n#include <linux/module.h>\nstatic int value = {value};\n\
             module_param(value, int, 0444);\nMODULE_LICENSE(\"GPL\");\n"
        );
        fs::write(dir.path().join("value.c"), source).unwrap();
        sh(&dir, r#"make -s -C "$1" M="$PWD" CONFIG_DEBUG_INFO_BTF_MODULES= modules"#, &[headers.as_ref()]);
        let reload = format!(
            "insmod {}/value.ko; cat /sys/module/value/parameters/value; rmmod value\n",
            text(dir.path())
        );
        let shown = terminal.send(&reload).expect("READY> ");
        assert!(shown.ends_with(&format!("\n{value}\r\n")), "{shown}");
    }
    terminal.send("exit\n");
    assert_eq!(terminal.finish(), Some(0));
}
