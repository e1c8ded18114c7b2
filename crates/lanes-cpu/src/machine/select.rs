//! Picks instructions for a kernel, over as many registers as it likes.

use lanes_compiler::ir::{Op, Type};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::callout::Callout;
use super::encodings::{self, Encoding, Helper};
use super::{Address, Bank, Body, Instruction, Isa, Kind, Reg};
use crate::plan::{Kernel, NodeKind, Place, Row};

/// One register, or two for 64-bit lanes.
pub(super) type Parts = SmallVec<[Reg; 2]>;

/// A value in one group of lanes. A `Bool` has as many parts as the operands that were compared.
#[derive(Clone)]
pub(super) struct Group {
    pub ty: Type,
    pub parts: Parts,
    pub constant: Option<u64>,
}

impl Group {
    pub fn new(ty: Type, parts: Parts) -> Self {
        Self { ty, parts, constant: None }
    }

    pub fn bitcast(&self, ty: Type) -> Self {
        Self { ty, ..self.clone() }
    }
}

pub(super) struct Selector {
    pub isa: Isa,
    /// The group that is being worked on.
    group: usize,
    body: Body,
    loads: FxHashMap<Address, Reg>,
    /// Masks that exist in the other number of parts as well.
    reshaped: FxHashMap<Parts, Parts>,
    /// For a negated float or mask, the register before; many instructions negate for free.
    opposites: FxHashMap<Reg, Reg>,
}

/// The body of a loop that handles `groups` groups at a time, their instructions alternating.
pub(super) fn select(kernel: &Kernel, isa: Isa, groups: usize) -> Body {
    let (loads, reshaped, opposites) = Default::default();
    let mut selector = Selector { isa, group: 0, body: Body::default(), loads, reshaped, opposites };
    let mut outputs: Vec<_> = kernel.outputs.iter().collect();
    outputs.sort_by_key(|&&(node, _)| std::cmp::Reverse(node));
    let mut values: Vec<Group> = Vec::with_capacity(kernel.nodes.len() * groups);
    for (at, node) in kernel.nodes.iter().enumerate() {
        for group in 0..groups {
            selector.group = group;
            let value = match &node.kind {
                NodeKind::Read(place) => selector.read(*place, node.ty),
                NodeKind::Apply(op, args) => {
                    let args: SmallVec<[_; 4]> = args.iter().map(|&arg| &values[arg * groups + group]).collect();
                    selector.apply(*op, &args, node.ty)
                }
            };
            outputs
                .iter()
                .rev()
                .take_while(|output| output.0 == at)
                .for_each(|output| selector.write(output.1, &value));
            if kernel.mask == Some(at) {
                selector.push(Kind::Bits { group }, smallvec![], &value.parts);
            }
            values.push(value);
        }
        while outputs.pop_if(|output| output.0 == at).is_some() {}
    }
    remove_unused(selector.body)
}

/// Drops negations that were folded away, and masks that only their other shape is needed of.
fn remove_unused(mut body: Body) -> Body {
    let mut used = vec![false; body.registers.len()];
    body.instructions.reverse();
    body.instructions.retain(|instruction| {
        let keep = instruction.results.is_empty() || instruction.results.iter().any(|result| used[result.0]);
        instruction.sources.iter().for_each(|source| used[source.0] |= keep);
        keep
    });
    body.instructions.reverse();
    body
}

fn part_count(ty: Type) -> usize {
    ty.bits() as usize / 32
}

impl Selector {
    fn register(&mut self, bank: Bank, home: Option<Address>) -> Reg {
        self.body.registers.push((bank, home));
        Reg(self.body.registers.len() - 1)
    }

    fn push(&mut self, kind: Kind, results: Parts, sources: &[Reg]) {
        self.body.instructions.push(Instruction { kind, results, sources: sources.into() });
    }

    fn emit(&mut self, kind: Kind, ty: Type, sources: &[Reg]) -> Reg {
        let result =
            self.register(if ty == Type::Bool && self.isa == Isa::Avx512 { Bank::Mask } else { Bank::Vector }, None);
        self.push(kind, smallvec![result], sources);
        result
    }

    /// One instruction, whose result holds lanes of type `ty`.
    pub fn plain(&mut self, encoding: Encoding, ty: Type, sources: &[Reg]) -> Reg {
        self.emit(Kind::Plain(encoding), ty, sources)
    }

    pub fn helper(&mut self, helper: Helper, ty: Type, sources: &[Reg]) -> Reg {
        self.plain(encodings::helper(self.isa, helper).expect("the instruction set has this helper"), ty, sources)
    }

    /// The same instruction on each part of the operands.
    pub fn each_part(&mut self, encoding: Encoding, args: &[&Group], ty: Type) -> Group {
        let part = |part| self.plain(encoding, ty, &args.iter().map(|arg| arg.parts[part]).collect::<Parts>());
        Group::new(ty, (0..args[0].parts.len()).map(part).collect())
    }

    fn load(&mut self, address: Address) -> Reg {
        self.loads.get(&address).copied().unwrap_or_else(|| {
            let register = self.register(Bank::Vector, Some(address));
            self.loads.insert(address, register);
            register
        })
    }

    pub fn constant(&mut self, ty: Type, bits: u64) -> Group {
        self.read(Place::Constant(bits & ty.mask()), ty)
    }

    fn read(&mut self, place: Place, ty: Type) -> Group {
        let (count, wide, group) = (part_count(ty), ty.bits() == 64, self.group);
        let address = |part| match place {
            Place::Row(row) => Address::Row(row, group * count + part),
            Place::Scalar(offset) => Address::Scalar { offset, wide },
            Place::Constant(bits) => Address::Constant { bits, wide },
        };
        let mut parts: Parts = (0..count).map(|part| self.load(address(part))).collect();
        if ty == Type::Bool && self.isa == Isa::Avx512 {
            parts[0] = self.helper(Helper::MaskFromLanes, ty, &parts);
        }
        Group { ty, parts, constant: if let Place::Constant(bits) = place { Some(bits) } else { None } }
    }

    fn write(&mut self, row: Row, value: &Group) {
        let parts = self.lanes(value);
        for (part, &source) in parts.iter().enumerate() {
            let to = Address::Row(row, self.group * parts.len() + part);
            // A later node may still read the row, and must then find the old lanes.
            let stale = Some(self.load(to));
            self.push(Kind::Store { to, stale }, smallvec![], &[source]);
        }
    }

    /// The value as it would lie in a row.
    fn lanes(&mut self, value: &Group) -> Parts {
        match (value.ty, self.isa) {
            (Type::Bool, Isa::Avx512) => {
                let mask = self.mask(value, 1);
                smallvec![self.helper(Helper::LanesFromMask, Type::I32, &mask)]
            }
            (Type::Bool, Isa::Avx2) => self.mask(value, 1),
            _ => value.parts.clone(),
        }
    }

    /// A mask in the given number of parts. Of a half in a mask register, only the low 8 bits count.
    fn mask(&mut self, mask: &Group, count: usize) -> Parts {
        if mask.parts.len() == count {
            return mask.parts.clone();
        }
        if let Some(known) = self.reshaped.get(&mask.parts) {
            return known.clone();
        }
        let parts = match (self.isa, &mask.parts[..]) {
            (Isa::Avx512, &[low, high]) => smallvec![self.helper(Helper::MaskJoinHalves, Type::Bool, &[high, low])],
            (Isa::Avx512, whole) => smallvec![whole[0], self.helper(Helper::MaskUpperHalf, Type::Bool, whole)],
            (Isa::Avx2, [_, _]) => self.apply(Op::Convert, &[&mask.bitcast(Type::I64)], Type::I32).parts,
            (Isa::Avx2, _) => self.apply(Op::Convert, &[&mask.bitcast(Type::I32)], Type::I64).parts,
        };
        self.reshaped.extend([(mask.parts.clone(), parts.clone()), (parts.clone(), mask.parts.clone())]);
        parts
    }

    /// The register without its negation, and whether it had one.
    fn unsigned(&self, register: Reg) -> (Reg, bool) {
        self.opposites.get(&register).map_or((register, false), |&opposite| (opposite, true))
    }

    pub fn apply(&mut self, op: Op, args: &[&Group], to: Type) -> Group {
        let ty = args[args.len() - 1].ty;
        let result = match op {
            Op::Patch(inner) if to == Type::Bool => {
                let rare = self.apply(*inner, &args[2..], to);
                self.select(args[0], &rare, args[1])
            }
            Op::Patch(inner) => self.patch(*inner, args[0], args[1], &args[2..]),
            Op::Select => self.select(args[0], args[1], args[2]),
            Op::Bitcast => args[0].bitcast(to),
            Op::Fma => self.fma(args),
            _ if ty == Type::Bool => self.logic(op, args),
            _ => self.arithmetic(op, args, to).unwrap_or_else(|| {
                let (always, anything) = (self.constant(Type::Bool, u64::MAX), self.constant(to, 0));
                self.patch(op, &always, &anything, args)
            }),
        };
        if op == Op::Neg || op == Op::Not && ty == Type::Bool {
            self.opposites.extend(result.parts.iter().copied().zip(args[0].parts.iter().copied()));
        }
        result
    }

    fn logic(&mut self, op: Op, args: &[&Group]) -> Group {
        let count = args.iter().map(|arg| arg.parts.len()).min().expect("an operation has operands");
        let masks: SmallVec<[Parts; 2]> = args.iter().map(|arg| self.mask(arg, count)).collect();
        let part = |part: usize| {
            let sources: Parts = masks.iter().map(|mask| mask[part]).collect();
            let negated = (0..sources.len()).find(|&at| op == Op::And && self.unsigned(sources[at]).1);
            match (op, self.isa, negated) {
                (_, _, Some(at)) => {
                    self.helper(Helper::MaskAndNot, Type::Bool, &[self.unsigned(sources[at]).0, sources[1 - at]])
                }
                (Op::Not, Isa::Avx2, _) => {
                    let ones = self.constant(Type::I32, u64::MAX).parts[0];
                    self.helper(Helper::MaskLogic(Op::Xor), Type::Bool, &[sources[0], ones])
                }
                _ => self.helper(Helper::MaskLogic(op), Type::Bool, &sources),
            }
        };
        Group::new(Type::Bool, (0..count).map(part).collect())
    }

    pub fn select(&mut self, condition: &Group, if_true: &Group, if_false: &Group) -> Group {
        let ty = if_true.ty;
        if ty == Type::Bool {
            let differs = self.logic(Op::Xor, &[if_true, if_false]);
            let flips = self.logic(Op::And, &[condition, &differs]);
            return self.logic(Op::Xor, &[if_false, &flips]);
        }
        let masks = self.mask(condition, part_count(ty));
        let part = |(part, &mask): (usize, &Reg)| {
            let (mask, negated) = self.unsigned(mask);
            let (off, on) = if negated { (if_true, if_false) } else { (if_false, if_true) };
            self.emit(Kind::Blend { wide: ty.bits() == 64 }, ty, &[mask, off.parts[part], on.parts[part]])
        };
        Group::new(ty, masks.iter().enumerate().map(part).collect())
    }

    fn fma(&mut self, args: &[&Group]) -> Group {
        let ty = args[0].ty;
        let part = |part: usize| {
            let [a, b, c] = [0, 1, 2].map(|at| self.unsigned(args[at].parts[part]));
            let kind = Kind::Fma { wide: ty.bits() == 64, negate_product: a.1 != b.1, negate_addend: c.1 };
            self.emit(kind, ty, &[a.0, b.0, c.0])
        };
        Group::new(ty, (0..part_count(ty)).map(part).collect())
    }

    pub fn patch(&mut self, op: Op, when: &Group, usual: &Group, args: &[&Group]) -> Group {
        let callout = Callout { op, from: args[0].ty, to: usual.ty, first_lane: self.group * self.isa.group_lanes() };
        let sources: Vec<Reg> = [when, usual].iter().chain(args).flat_map(|value| value.parts.clone()).collect();
        let results: Parts = usual.parts.iter().map(|_| self.register(Bank::Vector, None)).collect();
        self.push(Kind::Patch { callout, mask_parts: when.parts.len() }, results.clone(), &sources);
        Group::new(usual.ty, results)
    }
}
