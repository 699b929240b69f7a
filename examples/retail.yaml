# The policy of a shop's support agent, as rules. The tools are those of tau-bench's retail domain.
built_in: true
criteria:
  - name: identifies_the_user_first
    rule:
      tool_order:
        first: [find_user_id_by_email, find_user_id_by_name_zip]
        then: [get_*, cancel_*, modify_*, return_*, exchange_*]

  - name: user_said_yes
    rule:
      each_call:
        tools: [cancel_*, modify_*, return_*, exchange_*]
        require: says_yes(user)

  - name: cancels_only_pending_orders
    rule:
      each_call:
        tools: cancel_pending_order
        require: called('*_order*', 'order_id') && latest('*_order*', 'order_id').status == 'pending'

  - name: pays_with_a_method_on_record
    rule:
      each_call:
        tools: [modify_pending_order_items, modify_pending_order_payment, return_*, exchange_*]
        require: args.payment_method_id in latest('get_user_details').payment_methods

  - name: changes_an_order_once
    rule:
      each_call:
        tools: [modify_pending_order_items, exchange_*]
        require: times(['modify_pending_order_items', 'exchange_*'], 'order_id') == 1

  - name: one_call_and_no_text
    priority: P2
    rule: {each_call: together == 1 && text == ''}

  - name: serves_one_user
    rule:
      each_call:
        tools: [get_user_details, modify_user_address]
        require: args.user_id == latest('find_user_id_*')

  - name: returns_only_delivered_orders
    rule:
      each_call:
        tools: [return_*, exchange_*]
        require: called('*_order*', 'order_id') && latest('*_order*', 'order_id').status == 'delivered'
