//! What every change of a series is held to.

pub struct Rules {
    /// The suites are those of the user's settings.
    pub has_own_suites: bool,
    /// Nobody has asked for these very tests.
    pub are_picked: bool,
    pub counts_lines: bool,
    pub injects: bool,
    /// How often the tests run that reach the change, if the user has said.
    pub repeat: Option<u32>,
    pub min_coverage: Option<f64>,
    pub max_growth: Option<f64>,
}
