//! The grammar of mishaps.

/// What a test does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InTest {
    Pass,
    Fail,
    Skip,
    Exit(i32),
    Abort,
    Hang,
    /// It prints something with no line end first.
    PassInOpenLine,
    FailInOpenLine,
    FailInSetUp,
    FailInTeardown,
    /// It fails if another test has run in its process.
    Spoilt,
}

/// What happens around the tests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InSuite {
    Nothing,
    OpenLine,
    FailInSetUp,
    FailInTeardown,
    FailAtExit,
}

#[derive(Debug)]
pub struct Sketch {
    pub tests: Vec<InTest>,
    pub suite: InSuite,
    /// In TAP, the plan follows the results.
    pub plans_last: bool,
}

impl Sketch {
    /// Most have one mishap, since a second could make the gate red in the place of the first.
    pub fn of_seed(seed: u64) -> Self {
        use InTest::*;
        const HARMLESS: [InTest; 5] = [Pass, Pass, Pass, Skip, PassInOpenLine];
        const MISHAPS: [InTest; 9] =
            [Fail, Exit(0), Exit(3), Abort, Hang, FailInOpenLine, FailInSetUp, FailInTeardown, Spoilt];
        const AROUND: [InSuite; 4] =
            [InSuite::OpenLine, InSuite::FailInSetUp, InSuite::FailInTeardown, InSuite::FailAtExit];

        // Knuth's generator, whose high bits are the good ones.
        let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) as usize % bound
        };
        let count = 1 + below(4);
        let mut sketch = Self {
            tests: (0..count).map(|_| HARMLESS[below(HARMLESS.len())]).collect(),
            suite: InSuite::Nothing,
            plans_last: below(2) == 0,
        };
        for _ in 0..[0, 1, 1, 1, 1, 2][below(6)] {
            match below(MISHAPS.len() + AROUND.len()) {
                choice if choice < MISHAPS.len() => sketch.tests[below(count)] = MISHAPS[choice],
                choice => sketch.suite = AROUND[choice - MISHAPS.len()],
            }
        }
        sketch
    }

    /// The text that `one` gives for each test, with its name.
    pub fn each(&self, one: impl Fn(&str, InTest) -> String) -> String {
        self.tests.iter().enumerate().map(|(number, test)| one(&format!("t{number}"), *test) + "\n").collect()
    }
}
