//! Loads and stores of a pack's own arrays, in which each entry has a cell for every lane.

use lanes_compiler::ir::{Interval, Op, Space, Type, Value};
use lanes_compiler::passes::Affine;

use super::address::Access;
use super::{Groups, Held, Writer};
use crate::machine::body::Address;
use crate::machine::registers::Group;

impl Writer<'_> {
    pub(super) fn load_lanes(&mut self, access: Access) -> Held {
        let is_repeated = self.divergence.is_some_and(|divergence| !divergence.array_varies(access.array));
        Held::Vector(match self.form(access) {
            (form, Some(0)) if is_repeated && access.width == 1 => return self.load_scalar(access, &form),
            (form, Some(0)) => {
                let spot = self.spot(access, &form);
                self.for_each_group(|this, group| this.load_run(&spot, group))
            }
            (form, _) => {
                let (uniform, entries) = self.split_index(access, form);
                let (spot, cells) = (self.base(access, &uniform), self.own_cells(&entries));
                self.gather(access, &spot, &cells)
            }
        })
    }

    pub(super) fn store_lanes(&mut self, access: Access, value: Value) {
        let (array, values) = (self.program.array(access.array), self.cells(access, value));
        let outlives = |depth| self.divergence.is_some_and(|it| it.outlives(access.array, depth));
        let mask = self.mask.clone().filter(|mask| outlives(mask.depth)).map(|mask| mask.lanes);
        let adds = matches!(array.space, Space::Sum(_));
        let (form, Some(0)) = self.form(access) else {
            let mut entries = self.groups(access.index);
            // The other lanes store to the spare entry behind the array.
            if let Some(mask) = mask {
                let spare = self.splat(entries[0].ty, array.len as u64);
                entries = self.lanewise(Op::Select, &[&mask, &entries, &spare], spare[0].ty);
            }
            let (spot, cells) = (self.base(access, &Affine::default()), self.own_cells(&entries));
            return self.scatter(&spot, &cells, &values, adds);
        };
        let spot = self.spot(access, &form);
        self.for_each_group(|this, group| {
            let mut value = values[group].clone();
            if adds || mask.is_some() {
                let old = this.load_run(&spot, group);
                value = if adds { this.added(&old, &value) } else { value };
                value = mask.iter().fold(value, |new, mask| this.selector.select(&mask[group], &new, &old));
            }
            this.store_run(&spot, group, &value);
        })
    }

    /// The part of an index that all lanes have in common, and the rest. Neighbouring entries of a slice share the rest.
    fn split_index(&mut self, access: Access, mut form: Affine) -> (Affine, Groups) {
        let varying: Vec<_> = form.strides.iter().copied().filter(|&(value, _)| self.varies(value)).collect();
        let len = self.program.array(access.array).len as i128;
        let is_entry = |bounds: Interval, stride: i64| bounds.least >= 0 && bounds.most * i128::from(stride) < len;
        match varying[..] {
            [(value, stride @ 1..)] if is_entry(self.indices.bounds(value), stride) => {
                form.strides.retain(|term| term.0 != value);
                let term = self.groups(value);
                let scaled = self.for_each_group(|this, group| match stride {
                    1 => term[group].clone(),
                    _ => this.selector.with(Op::Mul, &term[group], stride as u64),
                });
                (form, scaled)
            }
            _ => (Affine::default(), self.groups(access.index)),
        }
    }

    /// Each lane's cell of an entry of its own.
    fn own_cells(&mut self, entries: &Groups) -> Groups {
        let (whole, lanes) = (self.selector.isa.group_lanes(), self.layout.lanes);
        self.for_each_group(|this, group| {
            let (entry, selector) = (this.narrowed(&entries[group]), &mut this.selector);
            let first = selector.with(Op::Shl, &entry, lanes.ilog2().into());
            let lane = selector.read(Type::I32, |_| Address::Counting { first: (group * whole) as u64, wide: false });
            selector.binary(Op::Add, &first, &lane)
        })
    }

    /// Tells the routine that the code is about to pause for which lanes have reached it.
    pub(super) fn store_mask(&mut self) {
        let all = self.splat(Type::Bool, u64::MAX);
        let mask = self.mask.clone().map_or(all, |mask| mask.lanes);
        let spot = self.spot_of_mask();
        self.for_each_group(|this, group| {
            let lanes = Group::new(Type::I32, this.selector.lanes(&mask[group]));
            this.store_run(&spot, group, &lanes);
        })
    }
}
