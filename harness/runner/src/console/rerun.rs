//! The flags that run a failed test again, on the same machine.

use kernbed_results::SubtestFilter;

use crate::flags::{Lists, Typed};
use crate::kernel::without_login;
use crate::options::FailedTest;
use crate::settings::VmFlags;

/// All but those that select the test itself. `typed` is the command line that it has failed under.
pub fn flags_for_rerun(test: &FailedTest, typed: &Typed) -> Vec<String> {
    let of_the_environment = || std::env::var("KERNBED_KERNEL").ok().filter(|kernel| !kernel.is_empty());
    let kernel = test.kernel.map(String::from).or_else(of_the_environment).map(|spec| without_login(&spec));
    let is_without_a_vm = !typed.words(&["no_vm"]).is_empty();
    let mut words =
        Vec::from_iter(kernel.filter(|_| !is_without_a_vm).into_iter().flat_map(|it| ["-k".into(), it]));
    words.extend(typed.words_of::<VmFlags>(&["kernel", "gdb"]));
    if *test.subtests != SubtestFilter::default() {
        words.extend(typed.words_of::<Lists>(&[]));
    }
    words.extend(test.is_ignored.then(|| "--ignored".into()));
    words.extend(typed.words(&["no_vm", "timeout"]));
    words.extend(if test.skipped { vec!["--no-skips".into()] } else { typed.words(&["no_skips"]) });
    // Alone, the test must wait for a late fault as long as the tests after it made us wait.
    words.extend(match test.late_by {
        Some(late_by) => vec!["--settle".into(), (late_by.as_secs() + 1).to_string()],
        None => typed.words(&["settle"]),
    });
    words
}
