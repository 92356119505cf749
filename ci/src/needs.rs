//! What a kernel that is built for some suites must have.

use kernbed_change::{kselftests, kunit};
use kernbed_kernels::{Content, Recipe};
use kernbed_messages::Result;

#[derive(Clone)]
pub struct Needs {
    /// With all that is the same for every source.
    pub recipe: Recipe,
    /// The tests that come with the source, and say there what they need.
    pub kselftests: Vec<String>,
    pub kunit: Vec<String>,
}

impl Needs {
    pub fn recipe_for(&self, content: &Content) -> Result<Recipe> {
        self.recipe_between(content, content)
    }

    /// For the kernels on both sides of a change. A test that it removes needs what it did `before`.
    pub fn recipe_between(&self, before: &Content, after: &Content) -> Result<Recipe> {
        let mut recipe = self.recipe.clone();
        for target in &self.kselftests {
            let content = if kselftests::exists(after, target)? { after } else { before };
            kselftests::add_needs(content, target, &mut recipe)?;
        }
        if !self.kunit.is_empty() {
            let kept = kunit::present(after, &self.kunit);
            let gone: Vec<_> = self.kunit.iter().filter(|glob| !kept.contains(glob)).cloned().collect();
            for (content, globs) in
                [(after, kept), (before, gone)].iter().filter(|(_, globs)| !globs.is_empty())
            {
                kunit::add_needs(content, globs, &mut recipe)?;
            }
        }
        Ok(recipe)
    }
}
