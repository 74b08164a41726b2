//! Expression trees.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, NodeTag, Oid};

use super::list::{items, list_of};
use crate::pg::Nullable;
use crate::pg::memory::{make_node, varlena, varlena_content};

/// An expression. Nodes are equal when PostgreSQL's `equal()` says so.
#[derive(Clone, Copy)]
pub struct Node(NonNull<pg_sys::Node>);

/// A call of a binary operator.
#[derive(Clone, Copy)]
pub struct Operation {
    pub operator: Oid,
    pub collation: Oid,
    pub left: Node,
    pub right: Node,
}

pub struct Aggregate {
    pub function: Oid,
    pub collation: Oid,
    pub arguments: Vec<Node>,
    pub filter: Option<Node>,
    pub distinct: bool,
    /// Whether the call has neither ORDER BY nor WITHIN GROUP.
    pub plain: bool,
    /// The arguments before WITHIN GROUP.
    pub direct: Vec<Node>,
    /// The operator that DISTINCT, ORDER BY or WITHIN GROUP sorts the first argument by, and whether NULL comes first.
    pub order: Option<(Oid, bool)>,
}

/// What a node is, as far as this extension cares.
pub enum Kind {
    Var {
        relation: u32,
        attribute: i16,
    },
    Const(Nullable),
    And(Vec<Node>),
    Or(Vec<Node>),
    Not(Node),
    Operation(Operation),
    Prefix {
        operator: Oid,
        argument: Node,
    },
    /// `left op ANY (right)` if `any` is set, and otherwise `left op ALL (right)`.
    Quantified {
        operation: Operation,
        any: bool,
    },
    Distinct(Operation),
    NullTest {
        argument: Node,
        is_null: bool,
    },
    /// `argument IS [NOT] truth`. A `truth` of `None` stands for UNKNOWN.
    BooleanTest {
        argument: Node,
        truth: Option<bool>,
        negated: bool,
    },
    Call {
        function: Oid,
        arguments: Vec<Node>,
    },
    Relabel(Node),
    Case {
        subject: Option<Node>,
        branches: Vec<(Node, Node)>,
        otherwise: Node,
    },
    /// Stands for the subject of the enclosing CASE.
    CaseSubject,
    Coalesce(Vec<Node>),
    Aggregate(Aggregate),
    Other,
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        // SAFETY: both are nodes.
        self.tag() == other.tag() && unsafe { pg_sys::equal(self.raw(), other.raw()) }
    }
}

impl Node {
    /// # Safety
    /// `node` is NULL or an expression that outlives the wrapper and all that is made from it.
    pub unsafe fn optional<T>(node: *mut T) -> Option<Self> {
        NonNull::new(node.cast()).map(Self)
    }

    /// # Safety
    /// As for [`Self::optional`].
    pub unsafe fn new<T>(node: *mut T) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::optional(node) }.expect("an expression is not NULL")
    }

    /// # Safety
    /// `list` is a list of expressions that outlive the wrappers.
    pub unsafe fn all(list: *const pg_sys::List) -> Vec<Self> {
        // SAFETY: the caller's promise.
        unsafe { items::<pg_sys::Node>(list).map(|node| Self::new(node)).collect() }
    }

    /// # Safety
    /// `list` is a target list that outlives the wrappers.
    pub unsafe fn of_targets(list: *const pg_sys::List) -> Vec<Self> {
        // SAFETY: the caller's promise.
        unsafe { items::<pg_sys::TargetEntry>(list).map(|entry| Self::new((*entry).expr)).collect() }
    }

    pub fn list(nodes: &[Self]) -> *mut pg_sys::List {
        list_of(nodes.iter().map(|node| node.0.as_ptr()))
    }

    pub fn raw<T>(self) -> *mut T {
        self.0.as_ptr().cast()
    }

    pub fn tag(self) -> NodeTag {
        // SAFETY: it is a node.
        unsafe { self.0.as_ref().type_ }
    }

    pub fn type_oid(self) -> Oid {
        // SAFETY: it is an expression.
        unsafe { pg_sys::exprType(self.raw()) }
    }

    pub fn type_modifier(self) -> i32 {
        // SAFETY: it is an expression.
        unsafe { pg_sys::exprTypmod(self.raw()) }
    }

    pub fn collation(self) -> Oid {
        // SAFETY: it is an expression.
        unsafe { pg_sys::exprCollation(self.raw()) }
    }

    /// Returns the collation that the node's function or operator uses.
    pub fn input_collation(self) -> Oid {
        // SAFETY: it is an expression.
        unsafe { pg_sys::exprInputCollation(self.raw()) }
    }

    /// Returns the parameter's number, if the node is a parameter that another part of the plan sets.
    pub fn executor_parameter(self) -> Option<usize> {
        // SAFETY: the struct is that of its tag.
        let parameter = (self.tag() == NodeTag::T_Param).then(|| unsafe { &*self.raw::<pg_sys::Param>() })?;
        (parameter.paramkind == pg_sys::ParamKind::PARAM_EXEC).then_some(parameter.paramid as usize)
    }

    /// Returns the equality operator, if the node is a NULLIF.
    pub fn null_if_operator(self) -> Option<Oid> {
        // SAFETY: the struct is that of its tag.
        (self.tag() == NodeTag::T_NullIfExpr).then(|| unsafe { (*self.raw::<pg_sys::OpExpr>()).opno })
    }

    pub fn is_volatile(self) -> bool {
        // SAFETY: it is an expression.
        unsafe { pg_sys::contain_volatile_functions(self.raw()) }
    }

    pub fn is_immutable(self) -> bool {
        // SAFETY: it is an expression.
        !unsafe { pg_sys::contain_mutable_functions(self.raw()) }
    }

    pub fn kind(self) -> Kind {
        use pg_sys::BoolTestType as Test;
        // SAFETY: each arm reads the struct that the tag names, whose children live as long as it does.
        unsafe {
            let binary = |operator, collation, arguments| match Self::all(arguments)[..] {
                [left, right] => Some(Operation { operator, collation, left, right }),
                _ => None,
            };
            match self.tag() {
                NodeTag::T_Var => match &*self.raw::<pg_sys::Var>() {
                    var if var.varlevelsup == 0 => {
                        Kind::Var { relation: var.varno as u32, attribute: var.varattno }
                    }
                    _ => Kind::Other,
                },
                NodeTag::T_Const => {
                    let constant = &*self.raw::<pg_sys::Const>();
                    Kind::Const((!constant.constisnull).then_some(constant.constvalue))
                }
                NodeTag::T_BoolExpr => {
                    let node = &*self.raw::<pg_sys::BoolExpr>();
                    match (node.boolop, Self::all(node.args)) {
                        (pg_sys::BoolExprType::AND_EXPR, parts) => Kind::And(parts),
                        (pg_sys::BoolExprType::OR_EXPR, parts) => Kind::Or(parts),
                        (_, parts) => Kind::Not(parts[0]),
                    }
                }
                tag @ (NodeTag::T_OpExpr | NodeTag::T_DistinctExpr) => {
                    let node = &*self.raw::<pg_sys::OpExpr>();
                    match binary(node.opno, node.inputcollid, node.args) {
                        Some(operation) if tag == NodeTag::T_OpExpr => Kind::Operation(operation),
                        Some(operation) => Kind::Distinct(operation),
                        None => Kind::Prefix { operator: node.opno, argument: Self::all(node.args)[0] },
                    }
                }
                NodeTag::T_ScalarArrayOpExpr => {
                    let node = &*self.raw::<pg_sys::ScalarArrayOpExpr>();
                    let quantified = |operation| Kind::Quantified { operation, any: node.useOr };
                    binary(node.opno, node.inputcollid, node.args).map_or(Kind::Other, quantified)
                }
                NodeTag::T_NullTest => match &*self.raw::<pg_sys::NullTest>() {
                    node if node.argisrow => Kind::Other,
                    node => Kind::NullTest {
                        argument: Self::new(node.arg),
                        is_null: node.nulltesttype == pg_sys::NullTestType::IS_NULL,
                    },
                },
                NodeTag::T_BooleanTest => {
                    let node = &*self.raw::<pg_sys::BooleanTest>();
                    let truth = match node.booltesttype {
                        Test::IS_TRUE | Test::IS_NOT_TRUE => Some(true),
                        Test::IS_FALSE | Test::IS_NOT_FALSE => Some(false),
                        _ => None,
                    };
                    let negated = matches!(
                        node.booltesttype,
                        Test::IS_NOT_TRUE | Test::IS_NOT_FALSE | Test::IS_NOT_UNKNOWN
                    );
                    Kind::BooleanTest { argument: Self::new(node.arg), truth, negated }
                }
                NodeTag::T_FuncExpr => {
                    let node = &*self.raw::<pg_sys::FuncExpr>();
                    Kind::Call { function: node.funcid, arguments: Self::all(node.args) }
                }
                NodeTag::T_RelabelType => Kind::Relabel(Self::new((*self.raw::<pg_sys::RelabelType>()).arg)),
                NodeTag::T_CaseExpr => {
                    let node = &*self.raw::<pg_sys::CaseExpr>();
                    let branch =
                        |when: *mut pg_sys::CaseWhen| (Self::new((*when).expr), Self::new((*when).result));
                    let branches = items(node.args).map(branch).collect();
                    Kind::Case {
                        subject: Self::optional(node.arg),
                        branches,
                        otherwise: Self::new(node.defresult),
                    }
                }
                NodeTag::T_CaseTestExpr => Kind::CaseSubject,
                NodeTag::T_CoalesceExpr => {
                    Kind::Coalesce(Self::all((*self.raw::<pg_sys::CoalesceExpr>()).args))
                }
                NodeTag::T_Aggref => {
                    let node = &*self.raw::<pg_sys::Aggref>();
                    let first =
                        items::<pg_sys::TargetEntry>(node.args).next().map(|entry| (*entry).ressortgroupref);
                    let order = items::<pg_sys::SortGroupClause>(node.aggdistinct)
                        .chain(items(node.aggorder))
                        .find(|&clause| Some((*clause).tleSortGroupRef) == first);
                    Kind::Aggregate(Aggregate {
                        direct: Self::all(node.aggdirectargs),
                        order: order.map(|clause| ((*clause).sortop, (*clause).nulls_first)),
                        function: node.aggfnoid,
                        collation: node.inputcollid,
                        arguments: Self::of_targets(node.args),
                        filter: Self::optional(node.aggfilter),
                        distinct: !node.aggdistinct.is_null(),
                        plain: node.aggorder.is_null() && node.aggkind as u8 == b'n',
                    })
                }
                _ => Kind::Other,
            }
        }
    }

    /// The nodes directly below this one.
    pub fn children(self) -> Vec<Self> {
        #[pg_guard]
        unsafe extern "C-unwind" fn collect(node: *mut pg_sys::Node, found: *mut c_void) -> bool {
            // SAFETY: `found` is the vector below, and `node` is NULL, a list or an expression.
            unsafe {
                match Node::optional(node) {
                    Some(list) if list.tag() == NodeTag::T_List => {
                        return pg_sys::expression_tree_walker(node, Some(collect), found);
                    }
                    child => (*found.cast::<Vec<Node>>()).extend(child),
                }
            }
            false
        }
        let mut found = Vec::new();
        // SAFETY: it is an expression, and the walker gets the vector that it expects.
        unsafe { pg_sys::expression_tree_walker(self.raw(), Some(collect), (&raw mut found).cast()) };
        found
    }

    /// Whether `wanted` holds for this node or one below it.
    pub fn contains(self, wanted: &mut impl FnMut(Self) -> bool) -> bool {
        crate::pg::check_for_interrupts();
        wanted(self) || (!self.is_leaf() && self.children().into_iter().any(|child| child.contains(wanted)))
    }

    /// Whether it has more than this many levels of nodes.
    pub fn is_deeper_than(self, levels: u32) -> bool {
        levels == 0
            || (!self.is_leaf() && self.children().into_iter().any(|child| child.is_deeper_than(levels - 1)))
    }

    /// The Vars in it, with any repeats.
    pub fn variables(self) -> Vec<Self> {
        let mut variables = Vec::new();
        self.contains(&mut |node| {
            variables.extend((node.tag() == NodeTag::T_Var).then_some(node));
            false
        });
        variables
    }

    fn is_leaf(self) -> bool {
        matches!(self.tag(), NodeTag::T_Var | NodeTag::T_Const | NodeTag::T_Param)
    }

    /// Whether the expression refers to the subject of a CASE that encloses it.
    pub fn uses_outer_subject(self) -> bool {
        match self.kind() {
            Kind::CaseSubject => true,
            Kind::Case { subject: Some(subject), .. } => subject.uses_outer_subject(),
            // An array cast has a subject of its own, in its second child.
            _ if self.tag() == NodeTag::T_ArrayCoerceExpr => self.children()[0].uses_outer_subject(),
            _ => !self.is_leaf() && self.children().into_iter().any(Self::uses_outer_subject),
        }
    }

    /// Whether the expression returns a set of rows.
    pub fn returns_set(self) -> bool {
        // SAFETY: it is an expression.
        unsafe { pg_sys::expression_returns_set(self.raw()) }
    }

    /// Returns the size of the value if the node is a variable-length constant, and otherwise 0.
    pub fn constant_bytes(self) -> usize {
        let Kind::Const(Some(value)) = self.kind() else { return 0 };
        // SAFETY: it is a constant, and one of length -1 is a varlena.
        unsafe {
            if (*self.raw::<pg_sys::Const>()).constlen == -1 {
                pgrx::varsize_any(value.cast_mut_ptr())
            } else {
                0
            }
        }
    }
}

/// These functions make nodes in the current memory context.
impl Node {
    pub fn boolean(value: bool) -> Self {
        // SAFETY: it returns a new node.
        unsafe { Self::new(pg_sys::makeBoolConst(value, false)) }
    }

    /// Wraps the expression in a cast that changes nothing. The result is not `equal()` to the original, but
    /// EXPLAIN prints it alike.
    pub fn disguised(self) -> Self {
        let (type_oid, form) = (self.type_oid(), pg_sys::CoercionForm::COERCE_IMPLICIT_CAST);
        // SAFETY: it returns a new node.
        unsafe {
            Self::new(pg_sys::makeRelabelType(
                self.raw(),
                type_oid,
                self.type_modifier(),
                self.collation(),
                form,
            ))
        }
    }

    /// Makes `self IS NULL`. For a row value it tests the row itself, not its fields.
    pub fn is_null_test(self) -> Self {
        // SAFETY: the struct is that of its tag.
        unsafe {
            let test = make_node::<pg_sys::NullTest>(NodeTag::T_NullTest);
            ((*test).arg, (*test).nulltesttype, (*test).location) =
                (self.raw(), pg_sys::NullTestType::IS_NULL, -1);
            Self::new(test)
        }
    }

    /// Serialises `value` into a bytea constant. Unlike a pointer, that survives copies of a plan.
    pub fn packed(value: &impl serde::Serialize) -> Self {
        let bytes = varlena(&opencl_ext_core::format::to_bytes(value));
        // SAFETY: the datum is a bytea.
        unsafe { Self::new(pg_sys::makeConst(pg_sys::BYTEAOID, -1, Oid::INVALID, -1, bytes, false, false)) }
    }

    /// Deserialises the value that [`Self::packed`] stored.
    pub fn unpacked<T: serde::de::DeserializeOwned>(self) -> T {
        let Kind::Const(Some(bytes)) = self.kind() else { unreachable!("a packed value is a constant") };
        assert_eq!(self.type_oid(), pg_sys::BYTEAOID);
        // SAFETY: the constant is a bytea.
        postcard::from_bytes(unsafe { varlena_content(bytes, None) }).expect("a plan reads back")
    }
}

/// A target list of these expressions.
pub fn target_list(nodes: &[Node]) -> *mut pg_sys::List {
    // SAFETY: each is an expression.
    list_of(
        nodes.iter().zip(1..).map(|(node, number)| unsafe {
            pg_sys::makeTargetEntry(node.raw(), number, ptr::null_mut(), false)
        }),
    )
}

/// Adds the attribute numbers that `node` reads of a relation; 0 stands for the whole row.
pub fn add_attributes(node: Node, relation: u32, attributes: &mut Vec<i16>) {
    node.contains(&mut |node| {
        if node.tag() == NodeTag::T_Var
            && let Kind::Var { relation: var_relation, attribute } = node.kind()
            && var_relation == relation
            && !attributes.contains(&attribute)
        {
            attributes.push(attribute);
        }
        false
    });
}
