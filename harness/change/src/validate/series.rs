//! The states of the tree that a validation goes through: its base, and one for each patch or commit.

use std::path::PathBuf;

use kernbed_kernels::Content;
use kernbed_messages::{Error, Result};

use super::patches;
use crate::workbench::Workbench;

pub struct Step {
    pub title: String,
    pub content: Content,
}

pub struct Series {
    pub base: Step,
    pub steps: Vec<Step>,
}

impl Step {
    fn of_commit(bench: &Workbench, commit: &str) -> Result<Self> {
        let shown = bench.source.git().run(&["log", "-1", "--abbrev=12", "--format=%T%h %s", commit])?;
        let (content, title) = shown.split_at(commit.len());
        Ok(Self { title: title.into(), content: bench.content(content.into()) })
    }
}

impl Series {
    /// The patches in `files`, on top of the commit `base`, or else of the tree as it is.
    pub fn of_patches(bench: &Workbench, base: Option<&str>, files: &[PathBuf]) -> Result<Self> {
        let (git, scratch) = (bench.source.git(), bench.source.cache().stage()?);
        let patches = patches::read(git, files, scratch.path())?;
        let base = match base {
            Some(revision) => Step::of_commit(bench, &git.commit(revision)?)?,
            None => as_it_is(bench)?,
        };
        let mut series = Self { base, steps: Vec::new() };
        for patch in patches {
            let content = bench.content(patch.apply(git, &series.last().id, scratch.path())?);
            series.steps.push(Step { title: patch.title, content });
        }
        Ok(series)
    }

    /// The commits and the edits that `tree` has beyond `base`, or else beyond its upstream.
    pub fn of_own_changes(bench: &Workbench, base: Option<&str>) -> Result<Self> {
        let git = bench.source.git();
        if !git.is_checkout() {
            return Err(Error::usage(format_args!(
                "{} is no git checkout, so it has no changes of its own",
                bench.flags.tree.display()
            ))
            .help("give the change as patch files"));
        }
        let head = git.commit("HEAD")?;
        let named = base.map(|revision| git.commit(revision)).transpose()?.or(git.commit("@{upstream}").ok());
        // What the base has gained since the branch left it is no part of the change.
        let base =
            named.map_or(head.clone(), |named| git.run(&["merge-base", &named, &head]).unwrap_or(named));
        let commits = git.run(&["rev-list", "--reverse", "--first-parent", &format!("{base}..{head}")])?;
        let steps = commits.lines().map(|commit| Step::of_commit(bench, commit)).collect::<Result<_>>()?;
        let mut series = Self { base: Step::of_commit(bench, &base)?, steps };
        let content = bench.content(git.snapshot()?);
        if content.id != series.last().id {
            series.steps.push(Step { title: "what is not committed".into(), content });
        }
        Ok(series)
    }

    pub fn last(&self) -> &Content {
        &self.steps.last().unwrap_or(&self.base).content
    }
}

fn as_it_is(bench: &Workbench) -> Result<Step> {
    let git = bench.source.git();
    let content = bench.content(git.snapshot()?);
    if !git.is_checkout() {
        return Ok(Step { title: "the tree as it is".into(), content });
    }
    let Step { title, content: committed } = Step::of_commit(bench, &git.commit("HEAD")?)?;
    let remark = if committed.id == content.id { "" } else { ", with what is not committed" };
    Ok(Step { title: title + remark, content })
}
