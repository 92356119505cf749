//! Objects that are ready to load. Each is a test, and the agent runs its cases as subtests.

use std::collections::BTreeMap;
use std::sync::Arc;

use kernbed_messages::Result;
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{AnnotatedObject, Work};
use kernbed_results::{Selection, SubtestFilter};
use kernbed_runner::kinds::selftests::has_jited;
use kernbed_runner::suite::{Adapter, Agent, Linking, Listing, Parser, Place, TestList};
use kernbed_vm::Vm;

#[derive(Default)]
pub struct Objects {
    /// One that did not compile fails its test with that error.
    pub by_name: BTreeMap<String, Result<AnnotatedObject>>,
    /// Whatever keeps their files in the cache.
    pub held: Vec<Box<dyn Send + Sync>>,
}

impl Objects {
    fn need_llvm(&self) -> bool {
        self.by_name.values().flatten().any(|object| has_jited(&object.path))
    }
}

impl Adapter for Objects {
    fn equip(&self, vm: &mut Vm, _selection: &Selection, _place: Place) -> Result<Option<Arc<dyn Adapter>>> {
        vm.needs_llvm |= vm.kernel.arch().is_foreign() && self.need_llvm();
        Ok(None)
    }

    fn agent(&self) -> Agent {
        let has_own_libbpf = self.by_name.values().flatten().any(|object| object.libbpf.is_some());
        Agent::Command(if has_own_libbpf || self.need_llvm() {
            Linking::Dynamic
        } else {
            Linking::StaticIfPossible
        })
    }

    fn list(&self, _listing: &mut Listing) -> Result<TestList> {
        Ok(self.by_name.keys().map(|name| TestInfo::named(name).into()).collect())
    }

    fn command(&self, test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        self.by_name[&test.name].clone().map(Work::Annotated)
    }

    fn parser(&self, _test: &TestInfo) -> Option<Box<dyn Parser>> {
        None
    }
}
