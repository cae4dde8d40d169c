// RUN: planish-opt %s recognize-attention | FileCheck %s
// RUN: planish-opt %s recognize-attention decompose-attention | FileCheck %s --check-prefix=BACK
!rows = !graph.tensor<[4, s0, 16] float32>
!columns = !graph.tensor<[4, 16, s0] float32>
!scores = !graph.tensor<[4, s0, s0] float32>

// Both factors end up in the scale.
// CHECK-NOT: graph.map
// CHECK: graph.attention {{%.*, %.*, %.*, %.*}} {scale = 1.250000e-01
// CHECK-NOT: graph.contraction

// BACK: graph.contraction
// BACK: graph.softmax
// BACK: graph.contraction
// BACK-NOT: graph.attention
%q = graph.input 0 : !rows
%k = graph.input 1 : !columns
%v = graph.input 2 : !rows
%mask = graph.input 3 : !scores
%half = graph.splat(0.5) : !rows
%four = graph.splat(4.0) : !scores
%halved = graph.map mul %q, %half : (!rows, !rows) -> !rows
%product = graph.contraction %halved, %k : (!rows, !columns) -> !scores
%scaled = graph.map div %product, %four : (!scores, !scores) -> !scores
%masked = graph.map add %mask, %scaled : (!scores, !scores) -> !scores
%weights = graph.softmax %masked : !scores -> !scores
%mixed = graph.contraction %weights, %v : (!scores, !rows) -> !rows
graph.output 0, %mixed : !rows
