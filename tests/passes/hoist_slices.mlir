// RUN: planish-opt %s hoist-slices | FileCheck %s
!rows = !graph.tensor<[1, s0, 8] float32>
!row = !graph.tensor<[1, 1, 8] float32>
!matrix = !graph.tensor<[1, 8, 8] float32>

// The slice goes up as far as the value that something else reads whole.
// CHECK: %[[SHARED:.*]] = graph.map exp {{.*}}<[1, s0, 8] float32>
// CHECK: graph.view %[[SHARED]] <[0, s0 - 1, i2]>
// CHECK-NEXT: graph.map tanh {{.*}}<[1, 1, 8] float32>
// CHECK-NEXT: graph.contraction {{.*}} -> !graph.tensor<[1, 1, 8] float32>
// CHECK-NEXT: graph.output 0
%x = graph.input 0 : !rows
%w = graph.constant 0 : !matrix
%shared = graph.map exp %x : (!rows) -> !rows
%hidden = graph.map tanh %shared : (!rows) -> !rows
%logits = graph.contraction %hidden, %w : (!rows, !matrix) -> !rows
%last = graph.view %logits <[0, s0 - 1, i2]> : !rows -> !row
graph.output 0, %last : !row
graph.output 1, %shared : !rows
