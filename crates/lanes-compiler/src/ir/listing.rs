//! The readable form of a program.

use std::fmt::{Display, Formatter, Result};

use super::{ArrayId, Inst, Op, Program, Space, Type, Value};

impl Display for Type {
    fn fmt(&self, f: &mut Formatter) -> Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter) -> Result {
        for (id, array) in self.arrays.iter().enumerate().filter(|(_, array)| array.len > 0) {
            let cell = format!("{:?}", array.cell).to_lowercase();
            writeln!(f, "{}: {cell}[{}]", self.array_name(ArrayId(id)), array.len)?;
        }
        self.list(f, &self.body, 0)
    }
}

impl Program {
    fn list(&self, f: &mut Formatter, insts: &[Inst], depth: usize) -> Result {
        let pad = "  ".repeat(depth);
        for inst in insts {
            f.write_str(&pad)?;
            if !inst.defs().is_empty() {
                let typed = inst.defs().iter().map(|&def| format!("{}: {}", self.name(def), self.values.ty(def)));
                write!(f, "{} = ", typed.collect::<Vec<_>>().join(", "))?;
            }
            let cell = |array, index| format!("{}[{}]", self.array_name(array), self.name(index));
            match inst {
                Inst::Apply { op: Op::Patch(inner), args, .. } => {
                    let (rare, when, usual) = (self.names(&args[2..]), self.name(args[0]), self.name(args[1]));
                    writeln!(f, "{} {rare} if {when} else {usual}", inner.name())?;
                }
                Inst::Apply { op, args, .. } => writeln!(f, "{} {}", op.name(), self.names(args))?,
                Inst::Load { array, index, .. } => writeln!(f, "{}", cell(*array, *index))?,
                Inst::Store { array, index, value } => {
                    let sign = if matches!(self.array(*array).space, Space::Sum(_)) { "+=" } else { "=" };
                    writeln!(f, "{} {sign} {}", cell(*array, *index), self.name(*value))?;
                }
                Inst::Fill { array, value } => writeln!(f, "{}[:] = {}", self.array_name(*array), self.name(*value))?,
                Inst::Copy { to, from } => writeln!(f, "{}[:] = {}", self.array_name(*to), self.array_name(*from))?,
                Inst::Switch(switch) => {
                    writeln!(f, "switch {}", self.name(switch.selector))?;
                    for (number, arm) in switch.arms.iter().enumerate() {
                        writeln!(f, "{pad}case {number}:")?;
                        self.list(f, &arm.insts, depth + 1)?;
                        writeln!(f, "{pad}  yield {}", self.names(&arm.yields))?;
                    }
                }
                Inst::Loop(repeat) => {
                    let (params, init) = (self.names(&repeat.params), self.names(&repeat.init));
                    writeln!(f, "loop ({params}) from ({init}) if {}:", self.name(repeat.enter))?;
                    self.list(f, &repeat.body.insts, depth + 1)?;
                    writeln!(
                        f,
                        "{pad}  yield {}; again if {}",
                        self.names(&repeat.body.yields),
                        self.name(repeat.again)
                    )?;
                }
            }
        }
        Ok(())
    }

    fn name(&self, value: Value) -> String {
        let Some(bits) = self.values.constant(value) else { return format!("%{}", value.index()) };
        match self.values.ty(value) {
            Type::Bool => (bits != 0).to_string(),
            Type::I32 => (bits as i32).to_string(),
            Type::I64 => (bits as i64).to_string(),
            Type::F32 => format!("{:?}", f32::from_bits(bits as u32)),
            Type::F64 => format!("{:?}", f64::from_bits(bits)),
        }
    }

    fn names(&self, values: &[Value]) -> String {
        values.iter().map(|&value| self.name(value)).collect::<Vec<_>>().join(", ")
    }

    fn array_name(&self, id: ArrayId) -> String {
        match self.array(id).space {
            Space::Input(number) => format!("input{number}"),
            Space::Shared(number) => format!("shared{number}"),
            Space::Output(number) => format!("output{number}"),
            Space::Sum(number) => format!("sum{number}"),
            Space::Table(_) => format!("table{}", id.0),
            Space::Local => format!("local{}", id.0),
        }
    }
}
