// RUN: planish-opt %s simplify fuse | FileCheck %s
!rows = !graph.tensor<[1, s0, 8] float32>
!matrix = !graph.tensor<[1, 8, 8] float32>
!row = !graph.tensor<[8] float32>

%x = graph.input 0 : !rows
%w = graph.constant 0 : !matrix
%variance = graph.constant 1 : !row

// What depends on constants alone runs while compiling.
// CHECK: kernel.fusion
// CHECK: graph.map sqrt
// CHECK-NEXT: kernel.yield
// CHECK-NEXT: {constant,
%scale = graph.map sqrt %variance : (!row) -> !row

// An epilogue may branch and join, and its equal operations are merged.
// CHECK: kernel.fusion
// CHECK: graph.contraction
// CHECK-NEXT: graph.view
// CHECK-NEXT: graph.map div
// CHECK-NEXT: graph.map sigmoid
// CHECK-NEXT: graph.map mul
// CHECK-NEXT: kernel.yield
%product = graph.contraction %x, %w : (!rows, !matrix) -> !rows
%scales = graph.view %scale <[i2]> : !row -> !rows
%scaled = graph.map div %product, %scales : (!rows, !rows) -> !rows
%again = graph.map div %product, %scales : (!rows, !rows) -> !rows
%gate = graph.map sigmoid %again : (!rows) -> !rows
%gated = graph.map mul %scaled, %gate : (!rows, !rows) -> !rows

// A second hero starts another kernel, which takes in the residual.
// CHECK: kernel.fusion
// CHECK: graph.reduce maximum
// CHECK: %[[SOFTMAX:.*]] = graph.map mul {{.*}} {row_program}
// CHECK-NEXT: graph.map add %[[SOFTMAX]]
// CHECK-NOT: kernel.fusion
%softmax = graph.softmax %gated : !rows -> !rows
%y = graph.map add %softmax, %gated : (!rows, !rows) -> !rows
graph.output 0, %y : !rows
