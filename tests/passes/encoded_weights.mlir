// RUN: planish-opt %s avx2-layouts fuse | FileCheck %s --check-prefix=CPU
// RUN: planish-opt %s fuse | FileCheck %s --check-prefix=PLAIN
!a = !graph.tensor<[1, s0, 256] float32>
!w8 = !graph.tensor<[1, 256, 64] int8>
!w = !graph.tensor<[1, 256, 64] float32>
!y = !graph.tensor<[1, s0, 64] float32>

// The bytes are packed while compiling, and widened in the product's kernel.
// CPU: graph.copy {{.*}} int8
// CPU: } {constant,
// CPU: graph.map cast
// CPU-NEXT: graph.contraction {{.*}} {decodes}

// Otherwise they are widened on each run, no earlier than they are needed.
// PLAIN: graph.map exp
// PLAIN: graph.map cast
// PLAIN: } {constant_inputs
// PLAIN: graph.contraction
%w8 = graph.constant 0 : !w8
%w = graph.map cast %w8 : (!w8) -> !w
%x = graph.input 0 : !a
%a = graph.map exp %x : (!a) -> !a
%y = graph.contraction %a, %w : (!a, !w) -> !y
graph.output 0, %y : !y
