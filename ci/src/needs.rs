//! What a kernel that is built for some suites must have.

use kernbed_change::{Content, kselftests, kunit};
use kernbed_kernels::Recipe;
use kernbed_vm::Result;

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
        let mut recipe = self.recipe.clone();
        for target in &self.kselftests {
            kselftests::add_needs(content, target, &mut recipe)?;
        }
        if !self.kunit.is_empty() {
            kunit::add_needs(content, &self.kunit, &mut recipe)?;
        }
        Ok(recipe)
    }
}
