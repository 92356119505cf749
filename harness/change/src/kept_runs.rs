//! Keeps the results of a kernel's tests beside it in the cache, for as long as nothing that they depend on changes.

use std::path::PathBuf;

use kernbed_build::internal::Clang;
use kernbed_kernels::Content;
use kernbed_kernels::fingerprint::{key, of_path};
use kernbed_results::Run;
use kernbed_runner::kind::SuiteSettings;
use kernbed_runner::suite::{Agent, Suite};
use kernbed_runner::tree::InTree;
use kernbed_runner::{Request, RequestedSuite};

use crate::workbench::{Built, Workbench};

impl Workbench<'_> {
    /// The runs that were last given to [`Self::keep`] with the same arguments, if nothing has changed since.
    pub(crate) fn kept(
        &self,
        suite: &RequestedSuite,
        kernel: &Built,
        tests: &Content,
        part: &str,
    ) -> Option<Vec<Run>> {
        let mut runs = kernbed_results::read(&self.file_for_runs(suite, kernel, tests, part)?).ok()?.runs;
        runs.iter_mut().for_each(|run| run.kernel.name.clone_from(&kernel.name));
        Some(runs)
    }

    /// `part` names the program that they are of, unless they are of the whole suite.
    pub(crate) fn keep(
        &self,
        suite: &RequestedSuite,
        kernel: &Built,
        tests: &Content,
        part: &str,
        runs: &[Run],
    ) {
        // A failure may have been down to a file that has been mended since, and would then hide a regression.
        let is_sound = |run: &Run| {
            run.error.is_none() && (!run.failed() || suite.settings.keys.in_tree() == Some(InTree::BpfCases))
        };
        if let Some(file) =
            self.file_for_runs(suite, kernel, tests, part).filter(|_| runs.iter().all(is_sound))
        {
            let _ = kernbed_results::write_results(&file, runs);
        }
    }

    /// Where a suite's runs are kept, beside their kernel, if all that they depend on is known.
    fn file_for_runs(
        &self,
        suite: &RequestedSuite,
        kernel: &Built,
        tests: &Content,
        part: &str,
    ) -> Option<PathBuf> {
        let SuiteSettings { name, keys, build, lists, .. } = &suite.settings;
        let is_a_test_binary = |part: &Suite| matches!(part.adapter.agent(), Agent::Own(_));
        let inputs = match keys.in_tree() {
            Some(_) if !build.is_empty() || keys.has_files_of_its_own() => return None,
            Some(InTree::BpfCases) => format!("{} {}", tests.id, Clang::choose(None).ok()?.version),
            Some(in_tree) => format!("{} {in_tree:?}", tests.id),
            None if suite.prepared.is_some() && suite.parts().iter().all(is_a_test_binary) => {
                let binaries =
                    suite.parts().iter().flat_map(|part| &part.inputs).map(|binary| of_path(binary));
                binaries.chain(suite.parts().iter().map(|part| format!("{:?}", part.programs))).collect()
            }
            None => return None,
        };
        let Request { settings, selection, policy, .. } = &self.request;
        let has_another_root = settings.names_a_root() || self.source.arch().is_foreign();
        let vm = suite.settings.flags.run.vm.keys.apply(settings.vm.clone(), "".as_ref());
        if has_another_root || !lists.is_empty() || !vm.is_self_contained() {
            return None;
        }
        let mut parts = vec![
            format!("{name} {part}"),
            inputs,
            format!("{:?}", (&settings.vm, policy.retries)),
            selection.fingerprint(),
        ];
        let variables =
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"KSELFTEST_"));
        parts.extend(variables.map(|variable| format!("{variable:?}")));
        parts.extend(
            settings.file.iter().cloned().chain(std::env::current_exe().ok()).map(|file| of_path(&file)),
        );
        Some(kernel.ready.kernel.dir().join(format!("run-{}.json", key(parts))))
    }
}
