//! A graph as text, for dumps.

use std::fmt::{self, Display, Formatter};

use super::{Graph, Id, Kind, Region, ScalarOp};

impl Display for Graph<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.region(f, &self.main, 0)
    }
}

impl Graph<'_> {
    fn region(&self, f: &mut Formatter<'_>, region: &Region, depth: usize) -> fmt::Result {
        let (indent, used) = ("  ".repeat(depth), |ids: &[Id]| ids.iter().map(|id| format!(" %{id}")).collect());
        let defined = |ids: &[Id]| ids.iter().map(|&id| self.definition(id)).collect::<Vec<_>>().join(", ");
        writeln!(f, "{indent}region({}) {{", defined(&region.params))?;
        for op in &region.ops {
            let args: String = used(&op.args);
            writeln!(f, "{indent}  {} = {}{args}", defined(&op.results), label(&op.kind, op.name))?;
            op.regions.iter().try_for_each(|inner| self.region(f, inner, depth + 2))?;
        }
        writeln!(f, "{indent}  return{}\n{indent}}}", used(&region.returns))
    }

    fn definition(&self, id: Id) -> String {
        let prefix = self.prefixes.get(&id).filter(|&&entries| entries < usize::MAX);
        let prefix = prefix.map(|entries| format!(" first {entries}")).unwrap_or_default();
        let reread = if self.is_reread(id) { " reread" } else { "" };
        format!("%{id}: {}{:?}{prefix}{reread}", self.types[id].dtype, self.types[id].shape)
    }
}

/// An operation that a pass has made has the `name` of the one that it came from, so its kind speaks where it can.
fn label(kind: &Kind, name: &str) -> String {
    match kind {
        Kind::Operand(number) => format!("operand {number}"),
        Kind::Constant(bytes) => format!("constant {:02x?}", &bytes[..bytes.len().min(16)]),
        Kind::Elementwise(ScalarOp::Plain(op)) => op.name().into(),
        Kind::View(axes) => format!("view {axes:?}"),
        Kind::Reduce(dimensions) => format!("reduce {dimensions:?}"),
        Kind::Reshape => "reshape".into(),
        Kind::Dot(_) => "dot".into(),
        Kind::Case => "case".into(),
        Kind::Accumulate { result, .. } => format!("accumulate into {result}"),
        Kind::AccumulateProduct { result, .. } => format!("accumulate product into {result}"),
        _ => name.into(),
    }
}
