//! Writes into a run which kernel, shard and command it belongs to.

use kernbed_results::{Run, Shard, escape_entry};

use super::{Flags, Pass};
use crate::kernels::KernelUnderTest;

/// Makes a run tell of this kernel, this shard and this command.
pub fn label(run: &mut Run, kernel: &KernelUnderTest, pass: Pass, flags: &Flags) {
    // A run that never came to its kernel is of the one that was resolved for it.
    if let (Ok(resolved), true) = (&kernel.resolved, run.kernel.release.is_empty()) {
        run.kernel.release = resolved.release().into();
        run.kernel.sha256 = resolved.sha256().into();
    }
    if let Ok(resolved) = &kernel.resolved {
        run.kernel.digest = resolved.digest().map(Into::into);
    }
    run.kernel.arch = kernel.arch.name.into();
    run.kernel.name.clone_from(&kernel.name);
    run.kernel.spec.clone_from(&kernel.spec);
    run.invocation = None;
    run.package.clear();
    let elsewhere = run.shard.take().map(|shard| shard.elsewhere).unwrap_or_default();
    run.shard = pass.shard.map(|(index, count)| Shard { index, count, elsewhere });
    let mut vm = flags.vm.clone();
    vm.kernel = kernel.name_for_rerun().into_iter().collect();
    let machine = vm.words();
    for test in run.tests.iter_mut().filter(|test| test.status.is_failure()) {
        let entry = escape_entry(&test.name);
        let mut words = vec!["kernbed", "gate"];
        if flags.command.is_empty() {
            words.extend(["--suite", &run.suite, "-a", &entry]);
        }
        words.extend(machine.iter().map(String::as_str));
        if !flags.command.is_empty() {
            words.push("--");
            words.extend(flags.command.iter().map(String::as_str));
        }
        test.rerun = shlex::try_join(words).ok();
    }
}
