//! Programs from a seed, each with an account of the lines that it runs. That comes from its meaning, and not from any
//! instructions.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

const BYTES: usize = 4;
type Packet = [u8; BYTES];

#[derive(Clone, Debug)]
enum Kind {
    Add(u8),
    Set(u8),
    /// Of a byte of the packet.
    Mix(usize),
    Store(usize),
    Helper,
    Return(u8),
    If {
        byte: usize,
        above: u8,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    Loop {
        byte: usize,
        body: Vec<Statement>,
    },
    Call {
        is_inlined: bool,
        body: Vec<Statement>,
    },
}

#[derive(Clone, Debug)]
struct Statement {
    kind: Kind,
    line: u32,
}

#[derive(Default)]
pub struct Source {
    pub lines: Vec<String>,
    /// The numbers of the lines that are statements, and of those that run.
    pub statements: BTreeSet<u32>,
    pub ran: BTreeSet<u32>,
}

fn blocks() -> impl Strategy<Value = Vec<Statement>> {
    let statement = |kind| Statement { kind, line: 0 };
    let plain = prop_oneof![
        (1..3u8).prop_map(Kind::Add),
        (0..3u8).prop_map(Kind::Set),
        (0..BYTES).prop_map(Kind::Mix),
        (0..2usize).prop_map(Kind::Store),
        Just(Kind::Helper),
        (0..3u8).prop_map(Kind::Return),
    ];
    let any = plain.prop_map(statement).prop_recursive(3, 16, 3, move |inner| {
        let block = |least| vec(inner.clone(), least..3);
        let nested = prop_oneof![
            5 => (0..BYTES, 0..3u8, block(1), block(0)).prop_map(|(byte, above, then, otherwise)| Kind::If { byte, above, then, otherwise }),
            1 => (0..BYTES, block(1)).prop_map(|(byte, body)| Kind::Loop { byte, body }),
            1 => (any::<bool>(), block(1)).prop_map(|(is_inlined, body)| Kind::Call { is_inlined, body }),
        ];
        nested.prop_map(statement)
    });
    vec(any, 3..7)
}

/// Adds the lines that run to `ran`. Returns `false` if the block returns.
fn follow(block: &[Statement], packet: &Packet, ran: &mut BTreeSet<u32>) -> bool {
    block.iter().all(|Statement { kind, line }| {
        ran.insert(*line);
        match kind {
            Kind::Return(_) => false,
            Kind::If { byte, above, then, otherwise } => {
                follow(if packet[*byte] > *above { then } else { otherwise }, packet, ran)
            }
            Kind::Loop { byte, body } => (0..packet[*byte] & 3).all(|_| follow(body, packet, ran)),
            Kind::Call { body, .. } => {
                follow(body, packet, ran);
                true
            }
            _ => true,
        }
    })
}

impl Source {
    /// So many files, each with so many programs.
    pub fn generate(files: usize, programs: usize) -> Vec<Self> {
        let mut random = TestRunner::deterministic();
        let mut file = || {
            let mut source = Self::default();
            source
                .lines
                .extend(crate::plain_objects::PRELUDE.lines().chain(["int kept[2];"]).map(String::from));
            for _ in 0..programs {
                let (block, packets) = (blocks(), vec([0..4u8, 0..4, 0..4, 0..4], 1..3))
                    .new_tree(&mut random)
                    .unwrap()
                    .current();
                source.add_program(block, &packets);
            }
            source
        };
        Vec::from_iter((0..files).map(|_| file()))
    }

    fn add(&mut self, line: impl ToString) -> u32 {
        self.lines.push(line.to_string());
        self.lines.len() as u32
    }

    fn add_program(&mut self, mut block: Vec<Statement>, packets: &[Packet]) {
        self.add_functions(&mut block);
        let name: String =
            packets.iter().map(|packet| format!("_{:08x}", u32::from_be_bytes(*packet))).collect();
        self.add(format!("SEC(\"xdp\") int p{}{name}(struct xdp_md *ctx) {{", self.lines.len()));
        self.add(format_args!(
            "__u8 p[{BYTES}], *data = (void *)(long)ctx->data; int sum = ctx->rx_queue_index;"
        ));
        self.add(format_args!(
            "if (data + {BYTES} > (__u8 *)(long)ctx->data_end) return 0; __builtin_memcpy(p, data, {BYTES});"
        ));
        self.add_block(&mut block);
        self.add("return sum & 1; }");
        for packet in packets {
            follow(&block, packet, &mut self.ran);
        }
    }

    /// Until its call is written, such a statement has the line of its function.
    fn add_functions(&mut self, block: &mut [Statement]) {
        for Statement { kind, line } in block {
            match kind {
                Kind::If { then, otherwise, .. } => {
                    [then, otherwise].into_iter().for_each(|block| self.add_functions(block))
                }
                Kind::Loop { body, .. } => self.add_functions(body),
                Kind::Call { is_inlined, body } => {
                    self.add_functions(body);
                    let how = if *is_inlined { "__always_inline" } else { "__noinline" };
                    *line = self.add(format!(
                        "static {how} int f{}(const __u8 *p, int sum) {{",
                        self.lines.len() + 1
                    ));
                    self.add_block(body);
                    self.add("return sum; }");
                }
                _ => {}
            }
        }
    }

    fn add_block(&mut self, block: &mut [Statement]) {
        for Statement { kind, line } in block {
            *line = self.add(match kind {
                Kind::Add(number) => format!("sum += {number};"),
                Kind::Set(number) => format!("sum = {number};"),
                Kind::Mix(byte) => format!("sum ^= p[{byte}] << 1;"),
                Kind::Store(place) => format!("kept[{place}] = sum;"),
                Kind::Helper => "sum += bpf_get_smp_processor_id();".into(),
                Kind::Return(number) => format!("return {number};"),
                Kind::If { byte, above, .. } => format!("if (p[{byte}] > {above}) {{"),
                Kind::Loop { byte, .. } => {
                    format!("for (int round = 0; round < (p[{byte}] & 3); round++) {{")
                }
                Kind::Call { .. } => format!("sum += f{line}(p, sum);"),
            });
            self.statements.insert(*line);
            match kind {
                Kind::If { then, otherwise, .. } => {
                    self.add_block(then);
                    self.add("} else {");
                    self.add_block(otherwise);
                    self.add("}");
                }
                Kind::Loop { body, .. } => {
                    self.add_block(body);
                    self.add("}");
                }
                _ => {}
            }
        }
    }
}
