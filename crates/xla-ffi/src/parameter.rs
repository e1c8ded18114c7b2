//! The signature is the schema: each type that a handler can take says what it is and how it is decoded.

use std::marker::PhantomData;

use crate::call::Call;
use crate::cuda::{Device, DeviceBuffer, DeviceOutput, Stream, Workspace};
use crate::definition::{Arity, Kind, Role};
use crate::{AnyBuffer, AnyOutput, Attribute, Buffer, Element, Error, InPlace, Instantiate, Output};
use crate::{Pool, Result, Scratch, State};

/// Marks the parameters of a handler on the host.
pub enum Cpu {}

/// Marks the parameters of a handler on an NVIDIA GPU.
pub enum Cuda {}

#[diagnostic::on_unimplemented(
    message = "a handler on `{On}` cannot take `{Self}`",
    label = "not a parameter type",
    note = "the documentation of `xla_ffi::handler` lists the parameter types"
)]
pub trait Parameter<'a, On>: Sized {
    const KIND: Kind;

    fn decode(call: &mut Call<'a>) -> Result<Self>;
}

macro_rules! parameters {
    ($([$($generics:tt)*] $type:ty, $on:ty, $role:expr, $dtype:expr, |$call:ident| $decode:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<'a, $($generics)*> Parameter<'a, $on> for $type {
            const KIND: Kind = Kind::new($role, $dtype);

            #[inline]
            fn decode($call: &mut Call<'a>) -> Result<Self> {
                $decode
            }
        }
    )*};
}

parameters! {
    [] AnyBuffer<'a>, Cpu, Role::Operand, None, |call| call.lender.operand(call.label());
    [T: Element] Buffer<'a, T>, Cpu, Role::Operand, Some(T::DTYPE), |call| AnyBuffer::decode(call)?.typed();
    [T: Element] &'a [T], Cpu, Role::Operand, Some(T::DTYPE), |call| Ok(Buffer::decode(call)?.as_slice());

    [] AnyOutput<'a>, Cpu, Role::Result, None, |call| call.lender.result(call.label());
    [T: Element] Output<'a, T>, Cpu, Role::Result, Some(T::DTYPE), |call| AnyOutput::decode(call)?.typed();
    [T: Element] InPlace<'a, T>, Cpu, Role::InPlace, Some(T::DTYPE), |call| call.lender.in_place(call.label());
    [T: Element] &'a mut [T], Cpu, Role::Result, Some(T::DTYPE), |call| Ok(Output::decode(call)?.zeroed());

    [] Pool<'a>, Cpu, Role::Service, None, |call| Ok(Pool(Some(call.frame.runtime())));
    [On] &'a mut Scratch, On, Role::Service, None, |call| {
        call.scratch.take().ok_or_else(|| Error::internal("a handler takes at most one Scratch"))
    };
    [A: Attribute<'a>, On] A, On, Role::Attribute(A::TYPE), None, |call| call.attribute();
    [S: Instantiate, On] State<'a, S>, On, Role::State(|given| Ok(Box::new(S::instantiate(given)?))), None, |call| {
        let state = call.frame.runtime().state(call.definition.platform)?.downcast_ref();
        state.map(State).ok_or_else(|| Error::internal("a handler takes at most one State"))
    };

    [] DeviceBuffer<'a>, Cuda, Role::Operand, None, |call| Ok(Self { info: call.lender.raw_operand(call.label())?.info });
    [] DeviceOutput<'a>, Cuda, Role::Result, None, |call| Ok(Self { info: call.lender.raw_result(call.label())?.info });
    [] Stream<'a>, Cuda, Role::Service, None, |call| Ok(Stream(call.frame.runtime().stream()?, PhantomData));
    [] Device, Cuda, Role::Service, None, |call| call.frame.runtime().device_ordinal().map(Device);
    [] Workspace<'a>, Cuda, Role::Service, None, |call| {
        Ok(Workspace { runtime: call.frame.runtime(), operation: call.definition.name, this_thread: PhantomData })
    };
}

#[diagnostic::do_not_recommend]
impl<'a, P: Parameter<'a, On>, On> Parameter<'a, On> for Option<P> {
    const KIND: Kind = match P::KIND {
        Kind { role: Role::Operand | Role::Attribute(_), arity: Arity::One, .. } => {
            Kind { arity: Arity::Optional, ..P::KIND }
        }
        _ => panic!("only an operand or an attribute can be optional"),
    };

    fn decode(call: &mut Call<'a>) -> Result<Self> {
        (call.count() > 0).then(|| P::decode(call)).transpose()
    }
}

#[diagnostic::do_not_recommend]
impl<'a, P: Parameter<'a, On>, On> Parameter<'a, On> for Vec<P> {
    const KIND: Kind = match P::KIND {
        Kind { role: Role::Operand | Role::Result, arity: Arity::One, .. } => Kind { arity: Arity::List, ..P::KIND },
        _ => panic!("a Vec holds operands or results; a list of integers is an IntList"),
    };

    fn decode(call: &mut Call<'a>) -> Result<Self> {
        let count = call.count();
        let mut list = Vec::new();
        list.try_reserve_exact(count)?;
        for position in 0..count {
            call.position = Some(position as u32);
            list.push(P::decode(call)?);
        }
        Ok(list)
    }
}

/// What a handler can return.
#[diagnostic::on_unimplemented(
    message = "a handler cannot return `{Self}`",
    note = "return `()` or `Result<()>`; results are written through parameters such as `&mut [T]`"
)]
pub trait Outcome {
    fn into_result(self) -> Result<()>;
}

#[diagnostic::do_not_recommend]
impl Outcome for () {
    #[inline]
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

#[diagnostic::do_not_recommend]
impl<E: Into<Error>> Outcome for Result<(), E> {
    #[inline]
    fn into_result(self) -> Result<()> {
        self.map_err(Into::into)
    }
}
