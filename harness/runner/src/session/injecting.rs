//! Runs one test again and again, each time with another call of the kernel made to fail.

use kernbed_protocol::Work;
use kernbed_protocol::note::TestInfo;
use kernbed_results::{Cause, Evidence};
use kernbed_vm::Fault;

use super::{AgentSession, Attempt};
use crate::injector::{Injected, Injector};
use crate::plan::Job;

const STUCK: &str = "a process hangs in the kernel, and cannot be killed";

impl AgentSession<'_> {
    /// Ends with the first kernel fault. Whatever else becomes of the test counts for nothing.
    pub(super) fn run_with_failures(&mut self, job: &Job, work: &Work, injector: &dyn Injector) -> Attempt {
        let (name, mut evidence) = (&job.test.name, job.blank_evidence());
        let test = TestInfo { timeout_secs: Some(injector.seconds_for(name)), ..(*job.test).clone() };
        let (mut job, mut faults) = (Job { test: test.into(), ..job.clone() }, Vec::new());
        evidence.causes.push(Cause::Finished);
        self.looks_for_leaks = false;
        while faults.is_empty() && self.is_answering {
            let Some(injection) = injector.next(name) else { break };
            job.injection = Some(injection.clone());
            let mut attempt =
                self.carry_out(&job, work.clone(), self.plan.suite.adapter.parser(&job.test), &|_| {});
            self.looks_for_leaks |= attempt.has_injected;
            if attempt.is_stuck {
                attempt.faults.push(Fault::observed(STUCK, attempt.test.output.clone()));
            }
            let (kernel_log, has_fault) = (&attempt.test.kernel_log, !attempt.faults.is_empty());
            injector.learn(
                name,
                &injection,
                &Injected { has_failed: attempt.has_injected, kernel_log, has_fault },
            );
            let Evidence { output, kernel_log, duration, causes, .. } = attempt.test;
            evidence.causes.extend(causes.into_iter().filter(|cause| matches!(cause, Cause::AgentLost(_))));
            (evidence.output, evidence.kernel_log, faults) = (output, kernel_log, attempt.faults);
            evidence.duration += duration;
        }
        Attempt { faults, ..Attempt::new(evidence) }
    }
}
