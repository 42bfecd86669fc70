//! Layouts, cursors and the kernels that follow them, against a list of every byte's offset.

use proptest::collection::vec;
use proptest::prelude::*;
use rma_data::{Element, Layout, LayoutError, Op, Order, Reduction, Run, Shape};

/// A layout beside its meaning.
#[derive(Clone, Debug)]
struct Model {
    layout: Layout,
    /// The offset of each packed byte.
    bytes: Vec<isize>,
    lower: isize,
    upper: isize,
}

impl Model {
    fn contiguous(len: usize) -> Self {
        let bytes = (0..len as isize).collect();
        Self { layout: Layout::contiguous(len), bytes, lower: 0, upper: len as isize }
    }

    fn extent(&self) -> isize {
        self.upper - self.lower
    }

    /// `layout`, which means: for each `(offset, count, model)`, that many copies at that offset.
    fn of<'a>(
        layout: Result<Layout, LayoutError>,
        fields: impl IntoIterator<Item = (isize, usize, &'a Model)>,
    ) -> Self {
        let (mut bytes, mut lowers, mut uppers) = (Vec::new(), Vec::new(), Vec::new());
        for (offset, count, field) in fields {
            let starts = (0..count as isize).map(|copy| offset + copy * field.extent());
            let lower = starts.clone().map(|start| start + field.lower).min();
            let upper = starts.clone().map(|start| start + field.upper).max();
            if !field.bytes.is_empty() || lower != upper {
                lowers.extend(lower);
                uppers.extend(upper);
            }
            bytes.extend(starts.flat_map(|start| field.bytes.iter().map(move |byte| start + byte)));
        }
        let (lower, upper) = (lowers.into_iter().min(), uppers.into_iter().max());
        Self {
            layout: layout.unwrap(),
            bytes,
            lower: lower.unwrap_or(0),
            upper: upper.unwrap_or(0),
        }
    }

    fn subarray(&self, dimensions: &[(usize, usize, usize)], order: Order) -> Self {
        let sizes: Vec<_> =
            dimensions.iter().map(|(start, len, after)| start + len + after).collect();
        let (starts, subsizes): (Vec<_>, Vec<_>) = dimensions.iter().map(|d| (d.0, d.1)).unzip();
        let mut slowest_first: Vec<usize> = (0..sizes.len()).collect();
        if order == Order::ColumnMajor {
            slowest_first.reverse();
        }
        let mut elements = vec![0];
        for d in slowest_first {
            let indices = starts[d]..starts[d] + subsizes[d];
            let size = sizes[d];
            elements =
                elements.iter().flat_map(|e| indices.clone().map(move |i| e * size + i)).collect();
        }
        let layout = self.layout.subarray(&sizes, &subsizes, &starts, order);
        let fields = elements.iter().map(|&element| (element as isize * self.extent(), 1, self));
        let upper = sizes.iter().product::<usize>() as isize * self.extent();
        Self { lower: 0, upper, ..Self::of(layout, fields) }
    }

    fn prefix(&self, len: usize) -> Self {
        let layout = self.layout.prefix(len).unwrap();
        Self { layout, bytes: self.bytes[..len].to_vec(), ..*self }
    }

    fn shape(&self) -> Shape<'_> {
        Shape::Layout(&self.layout)
    }

    /// Distinctive bytes that cover the span, and the index among them of offset 0.
    fn memory(&self, seed: usize) -> (Vec<u8>, isize) {
        let span = self.layout.span();
        ((0..span.len()).map(|i| ((i * seed) % 251) as u8).collect(), -span.start)
    }
}

/// Layouts of any construction whose blocks hold whole elements of `unit` bytes.
fn models(unit: usize) -> BoxedStrategy<Model> {
    let offset = move || (-40..40isize).prop_map(move |offset| offset * unit as isize);
    let count = || prop_oneof![1 => Just(0usize), 8 => Just(1), 12 => 2..5usize, 3 => 9..12usize];
    let leaf = prop_oneof![1 => Just(0usize), 20 => 1..5usize, 3 => 5..40usize];
    let leaf = leaf.prop_map(move |len| Model::contiguous(len * unit));
    let nested = leaf.prop_recursive(5, 24, 3, move |inner| {
        let inner = inner.prop_map(move |m| m.prefix(m.bytes.len().min(150 * unit)));
        let order = prop_oneof![Just(Order::RowMajor), Just(Order::ColumnMajor)];
        prop_oneof![
            (inner.clone(), count()).prop_map(|(m, n)| {
                Model::of(m.layout.repeat(n), (0..n as isize).map(|i| (i * m.extent(), 1, &m)))
            }),
            (inner.clone(), count(), count(), -3..12isize).prop_map(|(m, n, len, stride)| {
                let blocks = (0..n as isize).map(|block| (block * stride * m.extent(), len, &m));
                Model::of(m.layout.vector(n, len, stride), blocks)
            }),
            (inner.clone(), count(), count(), offset()).prop_map(|(m, n, len, stride)| {
                let blocks = (0..n as isize).map(|block| (block * stride, len, &m));
                Model::of(m.layout.strided(n, len, stride), blocks)
            }),
            (inner.clone(), vec((offset(), count()), 0..12)).prop_map(|(m, blocks)| {
                Model::of(m.layout.indexed(blocks.clone()), blocks.iter().map(|b| (b.0, b.1, &m)))
            }),
            vec((offset(), count(), inner.clone()), 0..4).prop_map(|fields| {
                let layout = Layout::nested(fields.iter().map(|f| (f.0, f.1, f.2.layout.clone())));
                Model::of(layout, fields.iter().map(|f| (f.0, f.1, &f.2)))
            }),
            (inner.clone(), vec((0..2usize, 1..3usize, 0..2usize), 1..7), order)
                .prop_map(|(m, dimensions, order)| m.subarray(&dimensions, order)),
            (inner.clone(), offset(), offset()).prop_map(|(m, lower, extent)| {
                let layout = m.layout.resized(lower, extent).unwrap();
                Model { layout, lower, upper: lower + extent, ..m }
            }),
            (inner, any::<usize>())
                .prop_map(move |(m, len)| m.prefix(len % (m.bytes.len() / unit + 1) * unit)),
        ]
    });
    nested.boxed()
}

/// Two layouts of one size, small enough to give memory to.
fn pairs(unit: usize) -> impl Strategy<Value = (Model, Model)> {
    let small = move || models(unit).prop_filter("too wide", |m| m.layout.span().len() < 1 << 18);
    let unlike = (small(), small()).prop_map(|(a, b)| {
        let len = a.bytes.len().min(b.bytes.len());
        (a.prefix(len), b.prefix(len))
    });
    prop_oneof![
        3 => unlike,
        1 => small().prop_map(|m| (m.clone(), m)),
        1 => small().prop_map(|m| (Model::contiguous(m.bytes.len()), m)),
        1 => small().prop_map(|m| (m.clone(), Model::contiguous(m.bytes.len()))),
    ]
}

fn blocks(run: Run) -> impl Iterator<Item = std::ops::Range<isize>> {
    let starts = (0..run.count as isize).map(move |block| run.offset + block * run.stride);
    starts.map(move |start| start..start + run.len as isize)
}

fn runs(shape: Shape, position: usize, max_bytes: usize) -> Vec<Run> {
    let mut cursor = shape.cursor_at(position);
    std::iter::from_fn(|| cursor.next_run(max_bytes)).collect()
}

/// Holds `kernel(target, source)` to updating each byte of `into` from that of `from` in turn.
fn assert_updates(
    (into, from): &(Model, Model),
    update: fn(u8, u8) -> u8,
    kernel: impl FnOnce(*mut u8, *const u8),
) {
    let ((mut target, target_zero), (source, source_zero)) = (into.memory(3), from.memory(7));
    let mut expected = target.clone();
    for (to, at) in into.bytes.iter().zip(&from.bytes) {
        let byte = &mut expected[(to + target_zero) as usize];
        *byte = update(*byte, source[(at + source_zero) as usize]);
    }
    kernel(
        target.as_mut_ptr().wrapping_offset(target_zero),
        source.as_ptr().wrapping_offset(source_zero),
    );
    assert!(target == expected);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn summaries_describe_the_bytes(model in models(1)) {
        let Model { layout, bytes, .. } = &model;
        assert_eq!(layout.size(), bytes.len());
        assert_eq!((layout.lower_bound(), layout.extent()), (model.lower, model.extent()));
        let (lowest, highest) = (bytes.iter().min(), bytes.iter().max());
        assert_eq!(layout.span(), *lowest.unwrap_or(&0)..highest.map_or(0, |last| last + 1));

        let blocks: Vec<_> = runs(model.shape(), 0, usize::MAX).into_iter().flat_map(blocks).collect();
        assert_eq!(layout.block_count(), blocks.len());
        for unit in 1..10 {
            assert_eq!(layout.holds_whole(unit), blocks.iter().all(|block| block.len() % unit == 0));
        }
        let adjacent = bytes.array_windows().all(|[a, b]| a + 1 == *b);
        assert_eq!(layout.as_contiguous(), adjacent.then(|| bytes.first().map_or(0, |&b| b)));
    }

    #[test]
    fn runs_resume_anywhere_and_keep_elements_whole(model in models(4), skip: usize, max in 1..80usize) {
        let (position, max_bytes) = (skip % (model.bytes.len() / 4 + 1) * 4, max * 4);
        let runs = runs(model.shape(), position, max_bytes);
        for run in &runs {
            assert!((1..=max_bytes).contains(&run.size()) && run.len % 4 == 0, "{run:?}");
            let (start, end) = (blocks(*run).map(|b| b.start).min(), blocks(*run).map(|b| b.end).max());
            assert_eq!(run.span(), start.unwrap()..end.unwrap());
        }
        assert!(runs.into_iter().flat_map(blocks).flatten().eq(model.bytes[position..].to_vec()));
    }

    #[test]
    fn copies_move_each_byte_in_order(pair in pairs(1), chunk in 1..300usize) {
        let (into, from) = (pair.0.shape(), pair.1.shape());
        let check = |kernel: &dyn Fn(*mut u8, *const u8)| assert_updates(&pair, |_, new| new, kernel);
        // SAFETY: each buffer covers its shape's span, and `packed` holds a chunk.
        unsafe {
            check(&|target, source| rma_data::copy(target, into, source, from));
            check(&|target, source| {
                let mut from = from.cursor();
                for run in runs(into, 0, chunk) {
                    rma_data::copy_run(target, run, source, &mut from);
                }
            });
            check(&|target, source| {
                let mut into = into.cursor();
                for run in runs(from, 0, chunk) {
                    rma_data::fetch_run(target, &mut into, source, run);
                }
            });
            check(&|target, source| {
                let (mut packed, mut cursor) = (vec![0; chunk], into.cursor());
                for position in (0..into.size()).step_by(chunk) {
                    let len = chunk.min(into.size() - position);
                    rma_data::gather(packed.as_mut_ptr(), source, &mut from.cursor_at(position), len);
                    rma_data::scatter(target, &mut cursor, packed.as_ptr(), len);
                }
            });
        }
    }

    #[test]
    fn reductions_visit_each_element_once(pair in pairs(4), chunk in 1..80usize) {
        let (into, from) = (pair.0.shape(), pair.1.shape());
        let xor = Reduction::new(Op::BitXor, Element::U32).unwrap();
        let check = |kernel: &dyn Fn(*mut u8, *const u8)| assert_updates(&pair, |a, b| a ^ b, kernel);
        // SAFETY: each buffer covers its shape's span, and all blocks are whole elements.
        unsafe {
            check(&|target, source| xor.apply_shapes(target, into, source, from));
            check(&|target, source| {
                let mut from = from.cursor();
                for run in runs(into, 0, chunk * 4) {
                    xor.apply_run(target, run, source, &mut from);
                }
            });
        }
    }

    #[test]
    fn extreme_arguments_fail_or_give_a_true_span(
        steps in vec((0..5u8, extremes(), extremes(), extremes()), 1..5),
    ) {
        let mut layout = Layout::contiguous(3);
        for (kind, a, b, c) in steps {
            let built = match kind {
                0 => layout.strided(a as usize, b as usize, c),
                1 => layout.indexed([(a, 1), (b, c as usize), (c, 2)]),
                2 => Layout::nested([(a, 9, layout.clone()), (b, 1, Layout::contiguous(c as usize))]),
                3 => layout.resized(a, b),
                _ => layout.prefix(a as usize),
            };
            layout = built.unwrap_or(layout);
            let (span, size) = (layout.span(), layout.size());
            assert!(isize::try_from(size).is_ok() && span.end.checked_sub(span.start).is_some());
            for position in [0, size / 2, size.saturating_sub(1)] {
                let run = Shape::Layout(&layout).cursor_at(position).next_run(usize::MAX);
                assert!(run.is_none_or(|run| span.start <= run.span().start && run.span().end <= span.end));
            }
        }
    }
}

fn extremes() -> impl Strategy<Value = isize> {
    let near =
        prop_oneof![4 => Just(0), 1 => Just(isize::MAX), 2 => (28..63).prop_map(|n| 1isize << n)];
    (near, -9..10isize, any::<bool>())
        .prop_map(|(near, by, negate)| if negate { -near } else { near }.wrapping_add(by))
}

#[test]
fn regular_descriptions_become_one_run() {
    let word = Layout::of::<u64>();
    let column = Run { offset: 16, stride: 80, len: 8, count: 100 };
    let described = [
        word.indexed((0..100).map(|row| (16 + row * 80, 1))),
        word.subarray(&[100, 10], &[100, 1], &[0, 2], Order::RowMajor),
        word.subarray(&[10, 1, 5, 20], &[1, 1, 5, 20], &[2, 0, 0, 0], Order::ColumnMajor),
        Layout::nested([(16, 100, word.resized(0, 80).unwrap())]),
    ];
    for layout in described {
        assert_eq!(Shape::Layout(&layout.unwrap()).as_run(), Some(column));
    }
}

#[test]
fn bad_descriptions_name_their_fault() {
    let word = Layout::of::<u64>();
    let message = |result: Result<Layout, LayoutError>| result.unwrap_err().to_string();
    assert_eq!(word.repeat(1 << 60).unwrap_err(), LayoutError::Overflow);
    assert_eq!(word.indexed([(isize::MAX, 1)]).unwrap_err(), LayoutError::Overflow);
    assert_eq!(message(word.prefix(9)), "a prefix of 9 bytes exceeds the layout's 8");
    assert_eq!(
        message(word.subarray(&[4, 4], &[4, 3], &[0, 2], Order::RowMajor)),
        "3 elements from 2 exceed the 4 of dimension 1"
    );
    assert_eq!(
        message(word.subarray(&[4, 4], &[4], &[0, 0], Order::RowMajor)),
        "a subarray has 2 sizes, 1 subsizes and 2 starts"
    );
    let deeper = |inner, _| Layout::nested([(0, 1, inner), (-16, 1, word.clone())]);
    assert_eq!((0..1000).try_fold(word.clone(), deeper).unwrap_err(), LayoutError::TooDeep);
}

#[test]
fn a_run_from_the_wire_is_checked() {
    let run = Run { offset: 100, stride: -10, len: 4, count: 3 };
    assert_eq!(run.checked_span(), Some(80..104));
    let bad = [
        Run { count: 0, ..run },
        Run { len: 0, ..run },
        Run { len: usize::MAX, ..run },
        Run { offset: isize::MAX, ..run },
        Run { stride: isize::MIN, ..run },
        Run { stride: 0, count: 1 << 62, ..run },
    ];
    assert!(bad.iter().all(|run| run.checked_span().is_none()));
}

#[test]
fn contiguous_copies_may_overlap() {
    for (len, to) in (0..40).flat_map(|len| (0..20).map(move |to| (len, to))) {
        let mut bytes: Vec<u8> = (0..64).collect();
        let mut expected = bytes.clone();
        expected.copy_within(10..10 + len, to);
        let base = bytes.as_mut_ptr();
        // SAFETY: `copy_within` accepted the same ranges.
        unsafe { rma_data::copy_bytes(base.add(to), base.add(10), len) };
        assert_eq!(bytes, expected);
    }
}
