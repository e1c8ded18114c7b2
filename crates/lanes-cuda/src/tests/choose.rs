//! The kernels of `choose` beside plain indexing.

use super::{GPU, generated, host, pack, random};
use crate::{Choices, Choose, IndexType, Job, Mode};

/// Each call, with how many neighbours share an index.
fn for_each_call(mut visit: impl FnMut(&Choose, usize)) {
    let index = |bytes, signed| IndexType { bytes, signed };
    let dense = Choose {
        mode: Mode::Clip,
        index_type: index(4, true),
        item_bytes: 4,
        dims: &[9003],
        index: &[1],
        layouts: &[vec![1]],
        choices: Choices::Listed(&[0; 5]),
        alignment: 256,
    };
    visit(&dense, 10);
    visit(&Choose { dims: &[40_003], choices: Choices::Listed(&[0; 2]), ..dense }, 300);
    visit(&Choose { mode: Mode::Wrap, index_type: index(1, true), item_bytes: 3, ..dense }, 7);
    visit(&Choose { mode: Mode::Wrap, index_type: index(8, false), item_bytes: 16, alignment: 8, ..dense }, 1);
    visit(&Choose { choices: Choices::Stacked { count: 3, stride: 9003 }, item_bytes: 1, ..dense }, 50);
    let table = Choose { layouts: &[vec![0]], choices: Choices::Stacked { count: 256, stride: 1 }, ..dense };
    visit(&Choose { mode: Mode::Raise, index_type: index(1, false), item_bytes: 2, ..table }, 1);
    let (layouts, layout_of) = ([vec![35, 7, 1], vec![0, 0, 0], vec![7, 0, 1]], [0, 1, 2].repeat(3000));
    let broadcast = Choose { dims: &[3, 5, 7], index: &[5, 1, 0], layouts: &layouts, ..dense };
    visit(&Choose { mode: Mode::Raise, choices: Choices::Listed(&layout_of[..4]), ..broadcast }, 1);
    visit(
        &Choose { mode: Mode::Wrap, index_type: index(8, true), choices: Choices::Listed(&layout_of), ..broadcast },
        1,
    );
    visit(&Choose { dims: &[], index: &[], layouts: &[vec![]], index_type: index(2, false), ..dense }, 1);
}

pub fn jobs() -> Vec<Job> {
    let mut jobs = vec![beyond_32_bits()];
    for_each_call(|call, _| jobs.push(call.job(GPU)));
    jobs
}

fn beyond_32_bits() -> Job {
    let (index_type, choices) = (IndexType { bytes: 1, signed: true }, Choices::Listed(&[0, 1]));
    let (dims, index, layouts) = (&[1 << 20, 4097], &[1, 0], &[vec![4097, 1], vec![0, 1]]);
    Choose { mode: Mode::Wrap, index_type, item_bytes: 1, dims, index, layouts, choices, alignment: 16 }.job(GPU)
}

fn offset(dims: &[usize], strides: &[usize], item: usize) -> usize {
    (0..dims.len()).map(|axis| item / dims[axis + 1..].iter().product::<usize>() % dims[axis] * strides[axis]).sum()
}

fn check(call: &Choose, run: usize) {
    let (items, IndexType { bytes, signed }) = (call.dims.iter().product(), call.index_type);
    let reach = |strides| offset(call.dims, strides, items - 1) + 1;
    let (count, lengths) = match call.choices {
        Choices::Listed(layout_of) => (layout_of.len(), layout_of.iter().map(|&at| reach(&call.layouts[at])).collect()),
        Choices::Stacked { count, stride } => (count, vec![(count - 1) * stride + reach(&call.layouts[0])]),
    };
    let index = |position: usize| {
        let (bits, spare) = (random(position / run), 64 - 8 * bytes);
        let bits = if position % 397 == 9 { bits } else { (bits % (count as u64 + 2)).wrapping_sub(1) } << spare;
        if signed { i128::from(bits as i64 >> spare) } else { i128::from(bits >> spare) }
    };
    let mut buffers = vec![pack(bytes, (0..reach(call.index)).map(|position| index(position) as u64))];
    for (choice, len) in lengths.into_iter().enumerate() {
        buffers.push(pack(1, (0..len * call.item_bytes).map(|byte| random(choice << 24 | byte))));
    }
    buffers.push(host::unwritten(items * call.item_bytes));
    let fault = host::run(&call.job(GPU), &mut buffers, call.alignment % 16);

    let is_bad = |&position: &usize| call.mode == Mode::Raise && !(0..count as i128).contains(&index(position));
    assert_eq!(fault, (0..reach(call.index)).find(is_bad));
    for item in (0..items).filter(|_| fault.is_none()) {
        let index = index(offset(call.dims, call.index, item));
        let pick =
            if call.mode == Mode::Wrap { index.rem_euclid(count as i128) } else { index.clamp(0, count as i128 - 1) };
        let (buffer, layout, start) = match call.choices {
            Choices::Listed(layout_of) => (1 + pick as usize, layout_of[pick as usize], 0),
            Choices::Stacked { stride, .. } => (1, 0, pick as usize * stride),
        };
        let at = |buffer: usize, item| &buffers[buffer][item * call.item_bytes..][..call.item_bytes];
        let want = at(buffer, start + offset(call.dims, &call.layouts[layout], item));
        assert_eq!(at(buffers.len() - 1, item), want, "item {item} of {:?}", call.dims);
    }
}

#[test]
fn every_mode_width_and_layout() {
    for_each_call(check);
}

#[test]
fn positions_widen_past_31_bits() {
    insta::assert_snapshot!(generated(&beyond_32_bits()));
}
