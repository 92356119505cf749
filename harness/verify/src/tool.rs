//! A command that loads BPF programs. It is one test, and the agent makes a subtest of each of those.

use kernbed_messages::Result;
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::SubtestFilter;
use kernbed_runner::suite::{Adapter, Listing, Parser, TestList};

pub struct Tool(pub Program);

impl Adapter for Tool {
    fn list(&self, _listing: &mut Listing) -> Result<TestList> {
        Ok(vec![TestInfo::named(self.0.path.file_name().unwrap_or_default().to_string_lossy()).into()])
    }

    fn command(&self, _test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        Ok(Work::Loader(self.0.clone()))
    }

    fn parser(&self, _test: &TestInfo) -> Option<Box<dyn Parser>> {
        None
    }
}
