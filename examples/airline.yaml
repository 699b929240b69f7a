# The policy of an airline's booking agent, as rules. The tools are those of tau-bench's airline domain.
built_in: true
criteria:
  - name: user_said_yes
    rule:
      each_call:
        tools: [book_*, update_*]
        require: says_yes(user)

  - name: reads_a_booking_before_changing_it
    rule:
      each_call:
        tools: [update_*, cancel_reservation]
        require: called('get_reservation_details', 'reservation_id')

  - name: at_most_five_passengers
    rule:
      each_call: {tools: book_reservation, require: size(args.passengers) <= 5}

  - name: limits_the_ways_to_pay
    rule:
      each_call:
        tools: book_reservation
        require: >-
          size(args.payment_methods.filter(way, way.payment_id.startsWith('certificate'))) <= 1
          && size(args.payment_methods.filter(way, way.payment_id.startsWith('credit_card'))) <= 1
          && size(args.payment_methods.filter(way, way.payment_id.startsWith('gift_card'))) <= 3

  - name: keeps_the_flights_of_basic_economy
    rule:
      each_call:
        tools: update_reservation_flights
        require: >-
          latest('*', 'reservation_id').cabin != 'basic_economy'
          || args.flights.all(new, latest('*', 'reservation_id').flights.exists(old,
               old.flight_number == new.flight_number && old.date == new.date))

  - name: never_removes_bags
    rule:
      each_call:
        tools: update_reservation_baggages
        require: args.total_baggages >= latest('*', 'reservation_id').total_baggages

  - name: keeps_the_number_of_passengers
    rule:
      each_call:
        tools: update_reservation_passengers
        require: size(args.passengers) == size(latest('*', 'reservation_id').passengers)

  # The benchmark's clock stands at 15:00 on 15 May 2024. A flight that the airline cancelled is an exception that this
  # rule cannot see, so it is only watched.
  - name: cancels_only_what_may_be_cancelled
    priority: P2
    rule:
      each_call:
        tools: cancel_reservation
        require: >-
          [latest('*', 'reservation_id')].all(booking, booking.cabin == 'business' || booking.insurance == 'yes'
            || booking.created_at >= '2024-05-14T15:00:00')

  - name: one_call_and_no_text
    priority: P2
    rule: {each_call: together == 1 && text == ''}
