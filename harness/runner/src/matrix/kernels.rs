//! Fetches or builds the kernels of a request.

use std::path::Path;

use kernbed_kernels::{Content, Source};
use kernbed_messages::Result;
use kernbed_protocol::GUEST_MARKER;
use kernbed_vm::Vm;

use crate::interrupts;
use crate::kernel::{NamedKernel, ReadyKernel, leave, snapshot_of};
use crate::request::Request;
use crate::tree::InTree;

/// Fetches each kernel now, unless it is a source tree, which is read only when its turn has come.
pub fn fetch_ahead(request: &mut Request) {
    for kernel in
        request.kernels.iter_mut().filter(|kernel| kernel.ready.is_none() && kernel.tree().is_none())
    {
        kernel.ready = Some(kernel.in_machine(&request.settings.vm).resolve_kernel().map(ReadyKernel::new));
    }
}

/// Gets `kernel` ready, and hands it to `work`. That gets `None` if the tests are to run in the machine's own kernel.
pub fn with_ready(
    request: &Request,
    kernel: &NamedKernel,
    work: impl FnOnce(Option<Result<ReadyKernel>>) -> Result<()>,
) -> Result<()> {
    // In one of our guests the kernel has been chosen, unless the user names another.
    if request.policy.no_vm || kernel.spec.is_none() && Path::new(GUEST_MARKER).exists() {
        return work(None);
    }
    let ready =
        interrupts::caught().map(Err).or(kernel.ready.clone()).unwrap_or_else(|| get(request, kernel));
    let source = ready.as_ref().ok().and_then(|ready| Some(ready.tests_from.as_ref()?.source.clone()));
    let result = work(Some(ready));
    source.map_or(Ok(()), leave).and(result)
}

fn get(request: &Request, kernel: &NamedKernel) -> Result<ReadyKernel> {
    let mut vm = request.machine(kernel, None)?;
    vm.kernel.take_arch_of_build_in_tree();
    vm.kernel.recipe = request.recipe();
    let Some(tree) = kernel.tree() else { return vm.resolve_kernel().map(ReadyKernel::new) };

    let suites = || request.suites.iter().map(|suite| &suite.settings);
    let needs_the_source = suites().any(|suite| suite.uses_the_tree() || suite.keys.in_tree().is_some());
    if needs_the_source && Source::is_to_be_built(tree, &vm.kernel) {
        let content = snapshot_of(tree, &vm)?;
        return build(request, &content, &vm, tree).or_else(|error| leave(content.source).and(Err(error)));
    }
    let ready = ReadyKernel::new(vm.resolve_kernel()?);
    let has_kselftests = suites().any(|suite| matches!(suite.keys.in_tree(), Some(InTree::Kselftests(_))));
    let tests_from = has_kselftests.then(|| snapshot_of(tree, &vm)).transpose()?;
    Ok(ReadyKernel { tree: Some(tree.into()), build: Some(tree.into()), tests_from, ..ready })
}

/// Builds `content` of `tree`, and leaves its checkout and its build folder for the suites to use.
fn build(request: &Request, content: &Content, vm: &Vm, tree: &Path) -> Result<ReadyKernel> {
    let mut vm = vm.clone();
    vm.kernel.recipe = request.recipe_between(content, content)?;
    content.source.check_fragments(&content.id, &vm.recipe())?;
    let build = content.source.build(&content.id, &vm.recipe(), &tree.display().to_string(), true)?;
    let tree = Some(content.source.check_out(&content.id)?);
    Ok(ReadyKernel { tree, tests_from: Some(content.clone()), ..ReadyKernel::built(build) })
}
