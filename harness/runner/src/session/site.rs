//! Where the agents of a run are started.

use kernbed_kernels::arch::Arch;
use kernbed_messages::{Context, Result};
use kernbed_protocol::{AGENT_FLAG, PENDING_SNAPSHOTS};
use kernbed_results::{Accelerator, Kernel};
use kernbed_vm::Accel;
use kernbed_vm::internal::Machine;

use super::link::Link;
use super::local::Local;
use super::{other_root, snapshots};
use crate::plan::Plan;

pub enum Site {
    Vm(Box<Machine>),
    ThisKernel,
}

impl Site {
    /// Boots nothing.
    pub fn prepare(plan: &Plan) -> Result<Self> {
        if !plan.in_vm() {
            return Ok(Self::ThisKernel);
        }
        plan.agent.check_arch(plan.vm.kernel.arch())?;
        Ok(Self::Vm(Machine::prepare(&snapshots::allow_writes(plan))?.into()))
    }

    /// How many of the host's cores one agent's kernel can keep busy.
    pub fn cores(&self) -> usize {
        match self {
            Self::Vm(machine) => machine.cores(),
            Self::ThisKernel => 1,
        }
    }

    /// Only a kernel that was built here is known to. To read any other's options would slow every run.
    pub fn has_kmemleak(&self) -> bool {
        let Self::Vm(machine) = self else { return false };
        machine.kernel().is_built_here()
            && machine.kernel().config().is_some_and(|it| it.get("DEBUG_KMEMLEAK").is_some())
    }

    /// The machine's own kernel, if that is what tests run in.
    pub fn own_kernel(&self) -> Option<Kernel> {
        let release = nix::sys::utsname::uname().map(|name| name.release().display().to_string());
        matches!(self, Self::ThisKernel).then(|| Kernel {
            spec: "running".into(),
            arch: Arch::HOST.name.into(),
            release: release.unwrap_or_default(),
            ..Kernel::default()
        })
    }

    /// What runs the kernel. It is certain only once a guest has started.
    pub fn accelerator(&self) -> Accelerator {
        match self {
            Self::Vm(machine) if machine.accel() == Accel::Kvm => Accelerator::Kvm,
            Self::Vm(_) => Accelerator::Tcg,
            Self::ThisKernel => Accelerator::None,
        }
    }

    /// Starts the suite's agent, in a pristine kernel if this is a VM.
    pub fn connect(&self, plan: &Plan, key: &str) -> Result<Box<dyn Link>> {
        let suite = &plan.suite;
        let flag = format!("{AGENT_FLAG}{key}");
        let root = snapshots::workspace_root(suite);
        match self {
            Self::Vm(machine) => {
                let mut agent = other_root::agent_command(&plan.agent, &plan.vm);
                suite.enter(&mut agent).arg(flag).exact_order(suite.adapter.reports_tests());
                agent.env("INSTA_WORKSPACE_ROOT", root).env("INSTA_PENDING_DIR", PENDING_SNAPSHOTS);
                Ok(Box::new(agent.start_on(machine)?))
            }
            Self::ThisKernel => {
                let mut agent = std::process::Command::new(&plan.agent.path);
                for (name, value) in &suite.env {
                    match value {
                        Some(value) => agent.env(name, value),
                        None => agent.env_remove(name),
                    };
                }
                agent.arg(flag).current_dir(&suite.dir).env("INSTA_WORKSPACE_ROOT", root);
                Ok(Box::new(Local::start(agent, &plan.vm.allowed_faults).cannot("start the tests' agent")?))
            }
        }
    }
}
