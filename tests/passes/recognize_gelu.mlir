// RUN: planish-opt %s recognize-composites | FileCheck %s
!t = !graph.tensor<[s0] float32>

// CHECK: %[[X:.*]] = graph.input 0
%x = graph.input 0 : !t
%one = graph.splat(1.0) : !t
%half = graph.splat(0.5) : !t
%root = graph.splat(1.4142135381698608) : !t

// CHECK: %[[GELU:.*]] = graph.map gelu %[[X]]
// CHECK-NEXT: graph.output 0, %[[GELU]]
%scaled = graph.map div %x, %root : (!t, !t) -> !t
%erf = graph.map erf %scaled : (!t) -> !t
%shifted = graph.map add %erf, %one : (!t, !t) -> !t
%twice = graph.map mul %x, %shifted : (!t, !t) -> !t
%gelu = graph.map mul %twice, %half : (!t, !t) -> !t
graph.output 0, %gelu : !t

// A constant that is merely close makes another function.
// CHECK-NOT: gelu
// CHECK: graph.map erf
%rough = graph.splat(1.414) : !t
%scaled2 = graph.map div %x, %rough : (!t, !t) -> !t
%erf2 = graph.map erf %scaled2 : (!t) -> !t
%shifted2 = graph.map add %erf2, %one : (!t, !t) -> !t
%twice2 = graph.map mul %x, %shifted2 : (!t, !t) -> !t
%other = graph.map mul %twice2, %half : (!t, !t) -> !t
graph.output 1, %other : !t
